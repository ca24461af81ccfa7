//! `backtest`: the past events and calls that today's file would treat differently.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;

use conatus::Records;
use conatus::backtest::{Backtest, Change, Coverage, Subject, Treatment};
use tempfile::{SpooledTempFile, spooled_tempfile};

use crate::args::Output;
use crate::data::Data;
use crate::failure::Result;
use crate::project::Project;
use crate::terminal::{announcing, count, local_time, one_line, print, write};

/// The bytes of one rank's items that stay in memory. The rest wait in a temporary file.
const IN_MEMORY: usize = 1 << 20;
/// The most groups that are shown of one rank, and the most items of one group.
const GROUPS: usize = 200;
const EXAMPLES: usize = 3;

const READING: &str = "Reading every stored conversation.";

const HEADINGS: [&str; Change::RANKS] = [
    "Would now run unasked",
    "Waiting approvals",
    "Other calls",
    "Events",
];

#[derive(clap::Args)]
pub(crate) struct BacktestCommand {
    /// A conatus.toml, or its folder
    #[arg(default_value = ".")]
    path: PathBuf,
    /// The data folder [default: .conatus beside the file]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) output: Output,
}

pub(super) async fn backtest(command: BacktestCommand) -> Result {
    let project = Project::load(&command.path, None)?;
    let data = Data::of(&command.path, command.data.as_deref())?;
    let project = project.with_data(data.folder());
    let toolset = project.survey_tools().await?;
    toolset.ready().await;
    let backtest = project.backtest(&toolset.tools);
    toolset.stop().await;
    if command.output.json {
        list_all(&backtest?, &data.read()?).await
    } else {
        summarise(&backtest?, &data.read()?).await
    }
}

async fn list_all(backtest: &Backtest, records: &Records) -> Result {
    let mut ranks: [_; Change::RANKS] =
        std::array::from_fn(|_| BufWriter::new(spooled_tempfile(IN_MEMORY)));
    let mut spooled = Ok(());
    let coverage = backtest.run(records, |change| {
        if spooled.is_ok() {
            spooled = spool(&mut ranks[change.rank()], &change);
        }
    });
    let coverage = serde_json::to_string(&announcing(READING, coverage).await?)?;
    spooled?;
    write(r#"{"items":["#)?;
    let mut separator = "";
    for rank in ranks {
        let mut file = rank.into_inner().map_err(io::Error::from)?;
        file.rewind()?;
        for item in BufReader::new(file).lines() {
            write(&format!("{separator}{}", item?))?;
            separator = ",";
        }
    }
    print(format!(r#"],"next":null,"coverage":{coverage}}}"#))
}

fn spool(file: &mut BufWriter<SpooledTempFile>, change: &Change) -> io::Result<()> {
    serde_json::to_writer(&mut *file, change)?;
    writeln!(file)
}

/// The changes of one rank.
#[derive(Default)]
struct Section {
    groups: BTreeMap<Likeness, Group>,
    /// Those for whose group there was no room.
    others: usize,
}

/// What the changes of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    kind: Subject,
    agent: String,
    /// The tool, or else the topic.
    name: String,
    was: Treatment,
    now: Treatment,
}

#[derive(Default)]
struct Group {
    size: usize,
    newest: Vec<Change>,
}

async fn summarise(backtest: &Backtest, records: &Records) -> Result {
    let mut sections: [Section; Change::RANKS] = Default::default();
    let coverage = backtest.run(records, |change| sections[change.rank()].add(change));
    let coverage = announcing(READING, coverage).await?;
    for (heading, section) in HEADINGS.into_iter().zip(&sections) {
        if !section.groups.is_empty() {
            print(heading)?;
            section.print()?;
            print("")?;
        }
    }
    conclude(sections.iter().map(Section::size).sum(), &coverage)
}

impl Section {
    fn add(&mut self, change: Change) {
        let name = change.tool.as_ref().or(change.topic.as_ref());
        let likeness = Likeness {
            kind: change.kind,
            agent: change.agent.clone(),
            name: name.cloned().unwrap_or_default(),
            was: change.was,
            now: change.now,
        };
        if self.groups.len() == GROUPS && !self.groups.contains_key(&likeness) {
            self.others += 1;
            return;
        }
        let group = self.groups.entry(likeness).or_default();
        group.size += 1;
        group.newest.push(change);
        group.newest.sort_by_key(|change| Reverse(change.at));
        group.newest.truncate(EXAMPLES);
    }

    fn size(&self) -> usize {
        let sizes = self.groups.values().map(|group| group.size);
        sizes.sum::<usize>() + self.others
    }

    fn print(&self) -> Result {
        for (likeness, group) in &self.groups {
            let Likeness { was, now, .. } = likeness;
            let noun = match likeness.kind {
                Subject::Approval => "waiting approval",
                Subject::Call => "call",
                Subject::Event => "event",
            };
            print(format!(
                "  {}, {}: {}, was {was}, now {now}",
                one_line(&likeness.agent, 64),
                one_line(&likeness.name, 100),
                count(group.size, noun),
            ))?;
            for change in &group.newest {
                print(format!("    {}", example(change)))?;
            }
            if group.size > EXAMPLES {
                print(format!("    and {} more", group.size - EXAMPLES))?;
            }
        }
        if self.others > 0 {
            print(format!("  and {} of other kinds", self.others))?;
        }
        Ok(())
    }
}

fn example(change: &Change) -> String {
    let id = (change.kind != Subject::Call).then(|| change.id.clone());
    let parts = [
        Some(local_time(change.at)),
        change.conversation.clone(),
        id,
        change.arguments.as_ref().map(ToString::to_string),
        change.why.clone(),
    ];
    let parts = parts.iter().flatten().map(|part| one_line(part, 160));
    parts.collect::<Vec<_>>().join("  ")
}

fn conclude(changes: usize, coverage: &Coverage) -> Result {
    let many = |number: u64, noun| count(number as usize, noun);
    let judged = format!(
        "{}, {} and {}",
        many(coverage.events, "event"),
        many(coverage.calls, "call"),
        many(coverage.approvals, "waiting approval"),
    );
    print(match changes {
        0 => format!("Of {judged}, none would be treated differently."),
        _ => format!("Of {judged}, {changes} would be treated differently. --json lists them all."),
    })?;
    for (number, noun, cause) in [
        (coverage.unjudged_events, "event", "too little is stored"),
        (coverage.unjudged_calls, "call", "no MCP server answers"),
        (
            coverage.unreadable_conversations,
            "conversation",
            "unreadable",
        ),
    ] {
        if number > 0 {
            print(format!("Not judged: {} ({cause}).", many(number, noun)))?;
        }
    }
    Ok(())
}
