//! Makes the Rust examples of the manual doctests.

macro_rules! pages {
    ($($page:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $page {}
    )*};
}

pages! {
    models: "docs/models.md",
}
