//! What all workloads share: their arguments, the counters of the process and the result line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

/// Any failure ends the run with a message and status 1.
pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The command line: `WORKLOAD key=value...`.
pub(crate) struct Args {
    pub(crate) workload: String,
    params: BTreeMap<String, String>,
}

impl Args {
    pub(crate) fn parse(mut words: impl Iterator<Item = String>) -> Result<Self> {
        let workload = words
            .next()
            .ok_or("usage: conatus-bench WORKLOAD [key=value...]")?;
        let pair = |word: String| match word.split_once('=') {
            Some((key, value)) => Ok((key.into(), value.into())),
            None => Err(format!("`{word}` is not key=value")),
        };
        Ok(Self {
            workload,
            params: words.map(pair).collect::<std::result::Result<_, _>>()?,
        })
    }

    /// Refuses any key but these and `threads`, since a misspelt one would measure something else.
    pub(crate) fn allow(&self, keys: &[&str]) -> Result {
        match self
            .params
            .keys()
            .find(|key| *key != "threads" && !keys.contains(&key.as_str()))
        {
            Some(key) => Err(format!(
                "`{}` takes threads, {}, and not `{key}`",
                self.workload,
                keys.join(", ")
            )
            .into()),
            None => Ok(()),
        }
    }

    pub(crate) fn get<T: FromStr<Err: Display>>(&self, key: &str, default: T) -> Result<T> {
        if self.params.contains_key(key) {
            self.need(key)
        } else {
            Ok(default)
        }
    }

    /// `key=1` or `key=0`, which is the default.
    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        match self.get(key, 0_u8)? {
            number @ 2.. => Err(format!("{key} is 0 or 1, not {number}").into()),
            number => Ok(number == 1),
        }
    }

    pub(crate) fn need<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let value = self
            .params
            .get(key)
            .ok_or_else(|| format!("`{}` needs {key}=", self.workload))?;
        value
            .parse()
            .map_err(|cause| format!("{key}={value}: {cause}").into())
    }
}

/// The timed part of a workload.
pub(crate) struct Span {
    wall: Instant,
    cpu: Duration,
}

impl Span {
    pub(crate) fn start() -> Self {
        Self {
            wall: Instant::now(),
            cpu: cpu_time(),
        }
    }

    /// Ends it, having done `ops` operations.
    pub(crate) fn stop(self, ops: u64) -> Measured {
        Measured {
            ops,
            wall: self.wall.elapsed(),
            cpu: cpu_time() - self.cpu,
            latencies: Vec::new(),
        }
    }
}

/// What a [`Span`] took.
pub(crate) struct Measured {
    ops: u64,
    wall: Duration,
    cpu: Duration,
    latencies: Vec<Duration>,
}

impl Measured {
    /// Adds the times of all operations, or of a sample of them.
    pub(crate) fn latencies(self, mut latencies: Vec<Duration>) -> Self {
        latencies.sort_unstable();
        Self { latencies, ..self }
    }

    /// Prints the result line, with the figures that are particular to the workload.
    pub(crate) fn report(&self, args: &Args, extra: &[(&str, f64)]) -> Result {
        let rounded = |figure: f64| (figure * 1e4).round() / 1e4;
        let micros = |time: &Duration| time.as_nanos() as f64 / 1e3;
        let percentile = |rank: usize| {
            self.latencies
                .get(self.latencies.len() * rank / 100)
                .map(micros)
        };
        let mut line = json!({
            "peer": "conatus",
            "workload": args.workload,
            "params": args.params,
            "ops": self.ops,
            "ops_per_s": rounded(self.ops as f64 / self.wall.as_secs_f64()),
            "cpu_us_per_op": rounded(micros(&self.cpu) / self.ops as f64),
            "p50_us": percentile(50),
            "p99_us": percentile(99),
            "peak_rss_bytes": memory("VmHWM")?,
        });
        for &(name, figure) in extra {
            line[name] = rounded(figure).into();
        }
        println!("{line}");
        Ok(())
    }
}

/// User and system time of all threads.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}

/// `VmRSS` or `VmHWM`, in bytes.
pub(crate) fn memory(field: &str) -> Result<u64> {
    Ok(counter("status", field)? * 1024)
}

/// A number from one of the files in which Linux describes this process.
pub(crate) fn counter(file: &str, field: &str) -> Result<u64> {
    let path = format!("/proc/self/{file}");
    let text = std::fs::read_to_string(&path).map_err(|cause| format!("{path}: {cause}"))?;
    let value = text.lines().find_map(|line| {
        line.strip_prefix(field)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()
    });
    Ok(value
        .ok_or_else(|| format!("{path} has no {field}"))?
        .parse()?)
}

/// Runs `operation` in `concurrency` closed loops, each of which runs it once and then until
/// `seconds` have passed.
pub(crate) async fn closed_loops<F: Future<Output = Result> + Send>(
    concurrency: usize,
    seconds: f64,
    operation: impl Fn() -> F + Clone + Send + 'static,
) -> Result<Measured> {
    let span = Span::start();
    let length = Duration::try_from_secs_f64(seconds)?;
    let start = span.wall;
    let mut loops = tokio::task::JoinSet::new();
    for operation in std::iter::repeat_n(operation, concurrency) {
        loops.spawn(async move {
            let mut latencies = Vec::new();
            while latencies.is_empty() || start.elapsed() < length {
                let began = Instant::now();
                operation().await?;
                latencies.push(began.elapsed());
            }
            Result::Ok(latencies)
        });
    }
    let mut latencies = Vec::new();
    while let Some(ended) = loops.join_next().await {
        latencies.extend(ended??);
    }
    Ok(span.stop(latencies.len() as u64).latencies(latencies))
}
