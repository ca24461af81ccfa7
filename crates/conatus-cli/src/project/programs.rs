//! `[tools]`: programs, shells and HTTP endpoints as tools.

use std::collections::BTreeMap;
use std::path::Path;

use conatus::tool::{Policies, Program, Tool};
use serde_json::Value;

use super::finding::Level;
use super::parameters::schema_of;
use super::report::{Report, refuse_secrets};
use super::rules::CallRules;
use super::templates::{check_literal, with_args};
use super::values::Variable;
use super::{Project, file, read_text};

impl Project {
    pub(super) fn program_tools(&self, report: &mut Report<'_>) -> Vec<Tool> {
        self.file
            .tools
            .iter()
            .filter_map(|(name, written)| {
                let tool = self.program_tool(name, written, report)?;
                Some(self.with_verify(tool, report))
            })
            .collect()
    }

    fn program_tool(
        &self,
        name: &str,
        written: &file::Tool,
        report: &mut Report<'_>,
    ) -> Option<Tool> {
        let at = ["tools", name];
        let schema = match (&written.parameters, &written.schema) {
            (Some(_), Some(_)) => {
                report.error(
                    &["tools", name, "schema"],
                    "a tool has `parameters` or a `schema`",
                    "remove one of them",
                );
                None
            }
            (None, Some(path)) => self.read_schema(&["tools", name, "schema"], path, report),
            (parameters, None) => Some(schema_of(
                name,
                &parameters.clone().unwrap_or_default(),
                report,
            )),
        };
        let output = written.output_schema.as_ref();
        let output = output
            .and_then(|path| self.read_schema(&["tools", name, "output_schema"], path, report));
        let mut tool = self.bare_tool(name, written, schema, report)?;
        if let Some(story) = &self.story {
            tool = story.in_place_of(&tool);
        }
        if let Some(effect) = written.effect {
            tool = tool.effect(effect);
        }
        tool = tool.policies(with_timeout(&written.policies, written.timeout));
        let deny_when = written.deny_when.as_deref();
        let schema = Some(tool.input_schema());
        tool =
            CallRules::read(&at, written.approval.as_ref(), deny_when, schema, report).apply(tool);
        if let Some(schema) = output {
            tool = tool.output_schema(schema);
        }
        for path in &written.redact {
            tool = tool.redact(path);
        }
        tool.check()
            .map_err(|error| report.error(&at, error, ""))
            .ok()
            .map(|()| tool)
    }

    /// The tool that a table's `command`, `shell` or `http` makes, before its rules and policies.
    fn bare_tool(
        &self,
        name: &str,
        written: &file::Tool,
        schema: Option<Value>,
        report: &mut Report<'_>,
    ) -> Option<Tool> {
        let at = ["tools", name];
        let description = written.description.as_deref().unwrap_or(name);
        refuse_keys_of_programs(name, written, report);
        match (&written.command, &written.shell, &written.http) {
            (Some(command), None, None) => {
                let secrets = &written.secret_env;
                let program =
                    self.program(&at, command, &written.env, secrets, Level::Error, report);
                let schema = schema?;
                check_literal(name, command, &schema, report);
                let program = with_args(program, name, &written.args, &schema, report)?;
                Some(Tool::program(name, description, schema, program))
            }
            (None, Some(grants), None) => self.shell_tool(name, written, grants, report),
            (None, None, Some(http)) => http.tool(name, description, schema?, report),
            (None, None, None) => {
                report.missing(&at, "a `command`", "command = [\"./restart.sh\"]");
                None
            }
            (.., http) => {
                let key = if http.is_some() { "http" } else { "shell" };
                let message = "a tool has a `command`, a `shell` or `http`";
                report.error(&["tools", name, key], message, "remove one of them");
                None
            }
        }
    }

    fn read_schema(&self, at: &[&str], path: &Path, report: &mut Report<'_>) -> Option<Value> {
        let path = self.folder().join(path);
        let (cause, help) = match read_text(&path).map(|text| serde_json::from_str(&text)) {
            Ok(Ok(schema)) => return Some(schema),
            Ok(Err(error)) => (
                error.to_string(),
                "the file must be one JSON Schema, in JSON",
            ),
            Err(error) => (
                error.to_string(),
                "give a UTF-8 file, by its path from this file's folder",
            ),
        };
        report.error(
            at,
            format!("cannot read the schema {}: {cause}", path.display()),
            help,
        );
        None
    }

    /// The program of the table `at`. If it cannot be found, that is reported at the level
    /// `if_absent`.
    pub(super) fn program(
        &self,
        &[section, name]: &[&str; 2],
        command: &[String],
        env: &BTreeMap<String, String>,
        secrets: &[Variable],
        if_absent: Level,
        report: &mut Report<'_>,
    ) -> Program {
        let at = [section, name, "command"];
        // A demo starts no program, so none has to be installed yet.
        let if_absent = if self.is_demo() {
            Level::Unset
        } else {
            if_absent
        };
        let folder = std::path::absolute(self.folder().join(".")).unwrap_or_default();
        let search = env
            .get("PATH")
            .map(Into::into)
            .or_else(|| std::env::var_os("PATH"));
        match command.first() {
            None => report.error(
                &at,
                "the command is empty",
                "name a program, and then its arguments",
            ),
            Some(word) if which::which_in(word, search, &folder).is_ok() => {}
            Some(word) => {
                let help = match (folder.join(word).is_file(), word.contains('/')) {
                    (true, true) => format!("make it executable, with `chmod +x {word}`"),
                    (true, false) => format!("for the file in this folder, write `./{word}`"),
                    _ if word.contains(' ') => {
                        "no shell reads the command, so give each word its own quotes".into()
                    }
                    (false, true) => "paths start from this file's folder".into(),
                    (false, false) => "install it, or give its path".into(),
                };
                report.note(
                    if_absent,
                    &at,
                    format!("there is no program `{word}`"),
                    help,
                );
            }
        }
        self.program_in(&[section, name], &folder, command, env, secrets, report)
    }

    /// The same, in another folder and whether or not the program is there.
    pub(super) fn program_in(
        &self,
        &[section, name]: &[&str; 2],
        folder: &std::path::Path,
        command: &[String],
        env: &BTreeMap<String, String>,
        secrets: &[Variable],
        report: &mut Report<'_>,
    ) -> Program {
        refuse_secrets(&[section, name, "env"], env, "secret_env", report);
        let mut program = Program::new(command)
            .dir(folder)
            .sandbox(self.is_confined(&[section, name]));
        for (name, value) in env {
            program = program.env(name, value);
        }
        for variable in secrets {
            if let Some(value) =
                report.variable(&[section, name, "secret_env", &variable.0], variable)
            {
                program = program.secret(&variable.0, value);
            }
        }
        program
    }
}

fn refuse_keys_of_programs(name: &str, written: &file::Tool, report: &mut Report<'_>) {
    let is_http = written.http.is_some();
    let has_no_words = is_http || written.shell.is_some();
    for (key, is_misplaced) in [
        ("args", has_no_words && !written.args.is_empty()),
        ("env", is_http && !written.env.is_empty()),
        ("secret_env", is_http && !written.secret_env.is_empty()),
    ] {
        if is_misplaced {
            let message = format!("`{key}` is for a program, and this tool has none");
            report.error(&["tools", name, key], message, format!("remove `{key}`"));
        }
    }
}

pub(super) fn with_timeout(policies: &Policies, timeout: Option<super::Period>) -> Policies {
    Policies {
        timeout: timeout.map(|limit| limit.0).or(policies.timeout),
        ..policies.clone()
    }
}
