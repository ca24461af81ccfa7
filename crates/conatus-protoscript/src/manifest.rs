//! Reads `agentkit.json`, keeping the place of everything in it and going on after each mistake.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::diagnostic::{Report, Span};
use crate::limits::MAX_EXPORTS;
use crate::syntax::Name;
use crate::values::json;

#[derive(Default)]
pub(crate) struct Manifest {
    pub project_file: Option<Name>,
    pub exports: Vec<Entry>,
}

/// A parameter's name, and its type if that is given.
type Parameter = (Name, Option<Name>);

/// An export as it is written.
pub(crate) struct Entry {
    pub name: Name,
    pub method: Name,
    pub prototype: Option<Name>,
    pub description: String,
    /// The name of each parameter that is described, and its description.
    pub descriptions: Vec<(Name, String)>,
    /// The older form repeats the signature: the place of the list, and what is in it.
    pub parameters: Option<(Span, Vec<Parameter>)>,
    pub returns: Option<Name>,
}

pub(crate) fn read(text: &str, report: &mut Report) -> Manifest {
    match serde_json::from_str(text) {
        Ok(root) => Reader { text, report }.manifest(root).unwrap_or_default(),
        Err(error) => {
            let line_start: usize = text
                .split_inclusive('\n')
                .take(error.line().saturating_sub(1))
                .map(str::len)
                .sum();
            let start =
                text.floor_char_boundary(line_start + error.column().saturating_sub(1)) as u32;
            report.error(
                Span {
                    file: 0,
                    start,
                    end: start,
                },
                format!("the manifest is not valid JSON: {error}"),
            );
            Manifest::default()
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    report: &'a mut Report,
}

type Members<'a> = Vec<(String, &'a RawValue)>;

impl<'a> Reader<'a> {
    fn manifest(&mut self, root: &'a RawValue) -> Option<Manifest> {
        let [version, project_file, exports] =
            self.fields(root, ["schemaVersion", "projectFile", "exports"], 3)?;
        if let Some(version) = version.filter(|version| version.get().parse() != Ok(1.0)) {
            self.report
                .error(self.span(version), "`schemaVersion` must be 1");
        }
        let mut listed = exports.and_then(|exports| self.members(exports, '['));
        if let Some(exports) = exports
            && listed
                .take_if(|listed| !(1..=MAX_EXPORTS).contains(&listed.len()))
                .is_some()
        {
            let message =
                format!("`exports` must list at least one function, and at most {MAX_EXPORTS}");
            self.report.error(self.span(exports), message);
        }
        let exports: Vec<Entry> = listed
            .into_iter()
            .flatten()
            .filter_map(|(_, export)| self.export(export))
            .collect();
        let mut names = HashSet::new();
        for Entry { name, .. } in exports
            .iter()
            .filter(|export| !names.insert(&export.name.text))
        {
            self.report
                .error(name.span, format!("two exports are named `{}`", name.text));
        }
        Some(Manifest {
            project_file: self.name(project_file),
            exports,
        })
    }

    fn export(&mut self, export: &'a RawValue) -> Option<Entry> {
        let keys = [
            "name",
            "method",
            "prototype",
            "description",
            "parameterDescriptions",
            "parameters",
            "returnType",
        ];
        let [
            name,
            method,
            prototype,
            description,
            descriptions,
            parameters,
            returns,
        ] = self.fields(export, keys, 2)?;
        let descriptions = descriptions
            .and_then(|it| self.members(it, '{'))
            .into_iter()
            .flatten();
        let descriptions = descriptions
            .filter_map(|(text, value)| {
                Some((
                    Name {
                        text,
                        span: self.key_span(value),
                    },
                    self.value(value, "a string")?,
                ))
            })
            .collect();
        let parameters = parameters.and_then(|list| {
            let each = self
                .members(list, '[')?
                .into_iter()
                .map(|(_, parameter)| self.parameter(parameter));
            let all = each
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Option<_>>()?;
            Some((self.span(list), all))
        });
        let name = self.name(name);
        let method = self.name(method);
        let returns = self.name(returns);
        let description = description
            .and_then(|text| self.value(text, "a string"))
            .unwrap_or_default();
        let prototype = match prototype {
            Some(blank) if blank.get() == r#""""# => None,
            Some(_) => Some(self.name(prototype)?),
            None => None,
        };
        Some(Entry {
            name: name?,
            method: method?,
            prototype,
            description,
            descriptions,
            parameters,
            returns,
        })
    }

    fn parameter(&mut self, parameter: &'a RawValue) -> Option<Parameter> {
        let [name, ty, required] = self.fields(parameter, ["name", "type", "required"], 1)?;
        if let Some(required) = required
            && self.value(required, "true or false") == Some(false)
        {
            self.report.error(
                self.span(required),
                "every parameter of a ProtoScript function is required",
            );
        }
        Some((self.name(name)?, self.name(ty)))
    }

    /// The value of each of `keys`, of which the first `required` must be there. A null counts as
    /// absent.
    fn fields<const N: usize>(
        &mut self,
        object: &'a RawValue,
        keys: [&str; N],
        required: usize,
    ) -> Option<[Option<&'a RawValue>; N]> {
        let mut values = [None; N];
        for (key, value) in self.members(object, '{')? {
            match keys.iter().position(|known| *known == key) {
                Some(at) => values[at] = Some(value).filter(|value| value.get() != "null"),
                None => {
                    let help = self.report.suggest(&key, keys.into_iter());
                    let help = help.unwrap_or_else(|| format!("the keys are {}", keys.join(", ")));
                    self.report.advise(
                        self.key_span(value),
                        format!("unknown key `{key}`"),
                        Some(help),
                    );
                }
            }
        }
        let missing: Vec<_> = (0..required)
            .filter(|&at| values[at].is_none())
            .map(|at| keys[at])
            .collect();
        if !missing.is_empty() {
            self.report.error(
                self.span(object),
                format!("missing `{}`", missing.join("` and `")),
            );
        }
        Some(values)
    }

    /// The members of the object or array that starts with `opening`.
    fn members(&mut self, container: &'a RawValue, opening: char) -> Option<Members<'a>> {
        let mut members = Vec::new();
        let read = json::members(container, |key, value| {
            members.push((key, value));
            true
        });
        if read.is_err() || !container.get().starts_with(opening) {
            self.report.error(
                self.span(container),
                if opening == '{' {
                    "expected an object"
                } else {
                    "expected an array"
                },
            );
            return None;
        }
        let mut keys = HashSet::new();
        for (key, value) in members
            .iter()
            .filter(|(key, _)| opening == '{' && !keys.insert(key))
        {
            self.report.error(
                self.key_span(value),
                format!("the key `{key}` is given twice"),
            );
        }
        Some(members)
    }

    fn value<T: Deserialize<'a>>(&mut self, value: &'a RawValue, wanted: &str) -> Option<T> {
        let read = serde_json::from_str(value.get());
        read.map_err(|_| {
            self.report
                .error(self.span(value), format!("expected {wanted}"))
        })
        .ok()
    }

    fn name(&mut self, value: Option<&'a RawValue>) -> Option<Name> {
        let text = self.value::<String>(value?, "a string")?;
        let span = self.span(value?);
        if text.trim().is_empty() {
            self.report.error(span, "this cannot be blank");
            return None;
        }
        Some(Name { text, span })
    }

    fn span(&self, value: &RawValue) -> Span {
        let start = (value.get().as_ptr().addr() - self.text.as_ptr().addr()) as u32;
        Span {
            file: 0,
            start,
            end: start + value.get().len() as u32,
        }
    }

    /// The place of the key before a value.
    fn key_span(&self, value: &RawValue) -> Span {
        let before = &self.text[..self.span(value).start as usize];
        let end = before.rfind('"').unwrap_or_default();
        Span {
            file: 0,
            start: before[..end].rfind('"').unwrap_or_default() as u32,
            end: end as u32 + 1,
        }
    }
}
