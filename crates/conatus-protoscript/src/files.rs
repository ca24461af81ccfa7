//! Reads a project's files, and nothing outside its folder.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use crate::diagnostic::{Report, Source, Span};
use crate::limits::Deadline;
use crate::limits::{Limits, MAX_NAME};
use crate::syntax::{self, Include, Item, Name};

/// How many folder entries the wildcards of one project may look at.
const MAX_ENTRIES: usize = 100_000;

pub(crate) struct Files {
    /// The manifest comes first.
    pub sources: Vec<Source>,
    /// The manifest's folder as it was given, and with links resolved.
    shown: PathBuf,
    root: PathBuf,
    limit: u32,
    bytes_left: u32,
    entries_left: usize,
}

impl Files {
    /// Reads the manifest. If that fails, it is reported and the manifest is empty.
    pub(crate) fn open(manifest: &Path, limit: u32, report: &mut Report) -> Self {
        let shown = manifest.parent().unwrap_or(manifest).to_owned();
        let mut files = Self {
            sources: Vec::new(),
            shown,
            root: PathBuf::new(),
            limit,
            bytes_left: limit,
            entries_left: MAX_ENTRIES,
        };
        let text = files.read(manifest).and_then(|text| {
            files.root = Path::new(".")
                .join(&files.shown)
                .canonicalize()
                .map_err(|error| error.to_string())?;
            Ok(text)
        });
        let text = text.unwrap_or_else(|problem| {
            report.error(
                Span::default(),
                format!("cannot read the manifest: {problem}"),
            );
            String::new()
        });
        let name = manifest
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        files.sources.push(Source {
            path: manifest.to_owned(),
            name,
            text,
        });
        files
    }

    /// Parses the project file and then its includes, depth-first and each once.
    pub(crate) fn parse(
        &mut self,
        project_file: &Name,
        deadline: &Deadline,
        report: &mut Report,
    ) -> Vec<Vec<Item>> {
        let mut parsed = Vec::new();
        // The memory that loading takes follows the tokens, and source can be written to have one
        // in every byte.
        let mut tokens_left = self.limit.max(Limits::default().source_bytes) as usize / 4;
        let mut seen = HashSet::new();
        let first = self.resolve(&self.root, &project_file.text);
        let mut pending = vec![(first, project_file.clone())];
        while let Some((path, wanted)) = pending.pop() {
            let read = path.and_then(|path| {
                if !seen.insert(path.clone()) {
                    return Ok(None);
                }
                if deadline.has_passed() {
                    return Err("loading passed the limit on time".to_owned());
                }
                Ok(Some((self.read(&path)?, path)))
            });
            match read {
                Ok(Some((text, path))) => {
                    let items =
                        syntax::parse(self.sources.len() as u32, &text, &mut tokens_left, report);
                    let name = path.strip_prefix(&self.root).unwrap_or(&path);
                    self.sources.push(Source {
                        path: self.shown.join(name),
                        name: name.display().to_string(),
                        text,
                    });
                    for item in items.iter().rev() {
                        if let Item::Include(include) = item {
                            let found = self.expand(path.parent().unwrap_or(&path), include);
                            pending.extend(
                                found
                                    .into_iter()
                                    .rev()
                                    .map(|found| (found, include.path.clone())),
                            );
                        }
                    }
                    parsed.push(items);
                }
                Ok(None) => {}
                Err(problem) => {
                    report.error(
                        wanted.span,
                        format!("cannot load `{}`: {problem}", wanted.text),
                    );
                    report.incomplete = true;
                }
            }
        }
        parsed
    }

    fn read(&mut self, path: &Path) -> Result<String, String> {
        // Opening a pipe or a device could wait for ever.
        if !fs::metadata(path)
            .map_err(|error| error.to_string())?
            .is_file()
        {
            return Err("it is not a regular file".to_owned());
        }
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| {
                file.take(u64::from(self.bytes_left) + 1)
                    .read_to_end(&mut bytes)
            })
            .map_err(|error| error.to_string())?;
        let left = u32::try_from(bytes.len())
            .ok()
            .and_then(|length| self.bytes_left.checked_sub(length));
        self.bytes_left = left.unwrap_or(0);
        left.ok_or_else(|| format!("the project's files pass the limit of {} bytes", self.limit))?;
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()]
                .split(|&byte| byte == b'\n')
                .count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?;
        Ok(text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n"))
    }

    /// The real path of what `written` names, as seen from `folder`. Either kind of slash
    /// separates.
    fn resolve(&self, folder: &Path, written: &str) -> Result<PathBuf, String> {
        if written.starts_with(['/', '\\']) || written.as_bytes().get(1) == Some(&b':') {
            return Err("the path must be relative".to_owned());
        }
        let mut path = folder.to_owned();
        for component in Path::new(&written.replace('\\', "/")).components() {
            match component {
                Component::ParentDir => {
                    path.pop();
                }
                _ => path.push(component),
            }
        }
        // The first check keeps an error from telling whether a file outside exists.
        self.confine(path).and_then(|path| self.real(&path))
    }

    fn real(&self, path: &Path) -> Result<PathBuf, String> {
        self.confine(path.canonicalize().map_err(|error| error.to_string())?)
    }

    fn confine(&self, path: PathBuf) -> Result<PathBuf, String> {
        if path.starts_with(&self.root) {
            Ok(path)
        } else {
            Err("it leads outside the manifest's folder".to_owned())
        }
    }

    /// The files that an include names, in sorted order.
    fn expand(
        &mut self,
        folder: &Path,
        Include { path, recursive }: &Include,
    ) -> Vec<Result<PathBuf, String>> {
        if !recursive && !path.text.contains('*') {
            return vec![self.resolve(folder, &path.text)];
        }
        let (start, pattern) = path
            .text
            .split_at(path.text.rfind(['/', '\\']).map_or(0, |slash| slash + 1));
        if pattern.len() > MAX_NAME {
            return vec![Err(format!("a pattern can have at most {MAX_NAME} bytes"))];
        }
        let found = if start.contains('*') {
            let problem = "`*` can only be in the file's name; use `include recursive` for folders";
            Err(problem.to_owned())
        } else {
            self.resolve(folder, start)
                .and_then(|start| self.search(start, pattern, *recursive))
        };
        match found {
            Ok(found) if found.is_empty() && !pattern.contains('*') => {
                vec![Err("no file has that name".to_owned())]
            }
            Ok(found) => found.iter().map(|path| self.real(path)).collect(),
            Err(problem) => vec![Err(problem)],
        }
    }

    fn search(
        &mut self,
        start: PathBuf,
        pattern: &str,
        recursive: bool,
    ) -> Result<BTreeSet<PathBuf>, String> {
        let mut found = BTreeSet::new();
        let mut seen = HashSet::from([start.clone()]);
        let mut folders = vec![start];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).map_err(|error| error.to_string())? {
                let left = self.entries_left.checked_sub(1);
                self.entries_left =
                    left.ok_or_else(|| format!("wildcards can look at only {MAX_ENTRIES} files"))?;
                let entry = entry.map_err(|error| error.to_string())?;
                let path = entry.path();
                let name = entry.file_name().to_string_lossy().to_lowercase();
                // Editors and archivers leave hidden files beside the real ones.
                if name.starts_with('.') {
                    continue;
                }
                if !path.is_dir() {
                    if matches(&pattern.to_lowercase(), &name) {
                        found.insert(path);
                    }
                } else if recursive {
                    let real = self
                        .real(&path)
                        .map_err(|problem| format!("the folder `{name}`: {problem}"))?;
                    if seen.insert(real.clone()) {
                        folders.push(real);
                    }
                }
            }
        }
        Ok(found)
    }
}

/// Whether `name` fits `pattern`, in which only `*` is special.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = name
        .strip_prefix(first)
        .and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| {
        middle
            .split('*')
            .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
    })
    .is_some()
}
