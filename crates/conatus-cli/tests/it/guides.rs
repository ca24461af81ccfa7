//! The pages of the manual do what they show.
