//! Makes the Rust examples of the manual doctests.

macro_rules! pages {
    ($($page:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $page {}
    )*};
}

pages! {
    assistants: "docs/assistants.md",
    events: "docs/events.md",
    kernel: "docs/kernel.md",
    http: "docs/http.md",
    mcp: "docs/mcp.md",
    models: "docs/models.md",
    protoscript: "docs/protoscript.md",
    society: "docs/society.md",
    storage: "docs/storage.md",
    tools: "docs/tools.md",
    triggers: "docs/triggers.md",
}

#[cfg(feature = "otel")]
pages! {
    observability: "docs/observability.md",
}
