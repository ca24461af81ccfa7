//! `reference` and `import`. They load no code: those that name a built-in or a host type bind an
//! alias, and the rest are refused by name.

use super::Checker;
use crate::diagnostic::Span;
use crate::syntax::Name;

pub(super) const WAY_FORWARD: &str = ".NET interop is not supported; the program that loads this project can register a host function in its place";

/// Each library's types, with the built-in that each stands for.
fn built_in_types(library: &str) -> Option<&'static [(&'static str, &'static str)]> {
    Some(match library {
        "mscorlib" | "System.Runtime" => &[
            ("System.Math", "Math"),
            ("System.Convert", "Convert"),
            ("System.Int64", "long"),
            ("System.Single", "float"),
            ("System.Double", "double"),
            ("System.Decimal", "decimal"),
            ("System.Text.StringBuilder", "StringBuilder"),
            ("System.Exception", "Exception"),
            ("System.ArgumentException", "ArgumentException"),
            (
                "System.InvalidOperationException",
                "InvalidOperationException",
            ),
            ("System.FormatException", "FormatException"),
            ("System.DivideByZeroException", "DivideByZeroException"),
            ("System.OverflowException", "OverflowException"),
        ],
        "BasicUtilities" => &[
            ("BasicUtilities.StringUtil", "StringUtil"),
            ("BasicUtilities.JsonUtil", "JsonUtil"),
            ("BasicUtilities.JsonObject", "JsonObject"),
            ("BasicUtilities.JsonArray", "JsonArray"),
            ("BasicUtilities.JsonValue", "JsonValue"),
        ],
        "System.Text.Json" => &[
            ("System.Text.Json.Nodes.JsonObject", "JsonObject"),
            ("System.Text.Json.Nodes.JsonArray", "JsonArray"),
        ],
        "Ontology" | "Ontology.Simulation" => &[
            ("Ontology.Prototype", "Prototype"),
            ("Ontology.Collection", "Collection"),
            ("Ontology.Simulation.StringWrapper", "String"),
            ("Ontology.Simulation.IntWrapper", "int"),
            ("Ontology.Simulation.BoolWrapper", "bool"),
            ("Ontology.Simulation.DoubleWrapper", "double"),
        ],
        _ => return None,
    })
}

/// Whether a name that is not declared is probably meant as a .NET type.
pub(super) fn is_familiar_from_dotnet(name: &str) -> bool {
    const FAMILIAR: &str = "System Console DateTime DateTimeOffset TimeSpan Guid Random Regex File Directory Path Process \
                            Environment HttpClient Uri Encoding Thread Task List Dictionary";
    FAMILIAR
        .split(' ')
        .any(|familiar| name.split('.').next() == Some(familiar))
}

pub(super) fn last_segment(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, last)| last)
}

impl<'a> Checker<'a> {
    pub(super) fn reference(&mut self, library: &Name) {
        let name = library.text.strip_suffix(".dll").unwrap_or(&library.text);
        if built_in_types(name).is_none() && !self.environment.libraries.contains(name) {
            self.refuse(
                library.span,
                format!("the library `{}` is not available", library.text),
            );
        }
    }

    /// `library` is the library's own name, even if the import gave its alias.
    pub(super) fn import(&mut self, library: &str, ty: &'a Name, alias: Option<&'a Name>) {
        let library = library.strip_suffix(".dll").unwrap_or(library);
        let built_in = built_in_types(library)
            .unwrap_or_default()
            .iter()
            .find(|(full, _)| *full == ty.text);
        let hosted = [ty.text.as_str(), last_segment(&ty.text)]
            .into_iter()
            .find(|name| {
                self.environment.libraries.contains(library) && self.host_types.contains(name)
            });
        let target = built_in.map(|&(_, name)| name).or(hosted);
        if target.is_none() {
            self.refuse(
                ty.span,
                format!("the type `{}` of `{library}` is not available", ty.text),
            );
        }
        let alias = alias.map_or(last_segment(&ty.text), |alias| &alias.text);
        if let (Some(Some(earlier)), Some(target)) = (self.aliases.insert(alias, target), target)
            && earlier != target
        {
            self.error(ty.span, format!("`{alias}` already stands for `{earlier}`"));
        }
    }

    fn refuse(&mut self, span: Span, message: String) {
        self.advise(span, message, Some(WAY_FORWARD));
    }
}
