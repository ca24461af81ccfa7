//! What to tell someone who has mistyped a name.

use crate::terminal::one_line;

/// Names the nearest of `known`, or else lists them as the `kind` that there are.
pub(crate) fn suggest<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
    kind: &str,
) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let wrong = one_line(wrong, 100).to_lowercase();
    match known
        .iter()
        .map(|name| (strsim::osa_distance(&name.to_lowercase(), &wrong), name))
        .min()
    {
        None => format!("there are no {kind}"),
        Some((distance, name)) if distance <= wrong.len().div_ceil(3).min(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!("the {kind} are {}", one_line(&known.join(", "), 400)),
    }
}
