//! The same rule and loops in ProtoScript and in Rhai. The two take turns, and each turn is timed
//! in CPU time, so other work on the machine affects both alike.

use std::hint::black_box;
use std::path::Path;

use conatus_protoscript::Project;
use rhai::{AST, CallFnOptions, Dynamic, Engine, FuncArgs, Scope};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

const ROUNDS: usize = 21;

/// Microseconds of CPU time for one run of `work`, averaged over `runs`.
fn time<T>(runs: u32, work: &impl Fn() -> T) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    for _ in 0..runs { black_box(work()); }
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    (spent.tv_sec as f64 * 1e6 + spent.tv_nsec as f64 / 1e3) / f64::from(runs)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn compare<A, B>(name: &str, runs: u32, ours: impl Fn() -> A, theirs: impl Fn() -> B) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (time(runs, &ours), time(runs, &theirs))).unzip();
    let ours = median(ours);
    let theirs = median(theirs);
    println!("| {name} | {ours:.2} µs | {theirs:.2} µs | {:.2} |", theirs / ours);
}

fn call(engine: &Engine, ast: &AST, name: &str, arguments: impl FuncArgs) -> Dynamic {
    let options = CallFnOptions::new().eval_ast(false);
    engine.call_fn_with_options(options, &mut Scope::new(), ast, name, arguments).unwrap()
}

fn main() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manifest = |case: &str| here.join("../tests/conformance").join(case).join("agentkit.json");
    let rule_manifest = manifest("bench-rule");
    let rule_script = here.join("rules.rhai");
    let rule = Project::load(&rule_manifest).unwrap();
    let loops = Project::load(manifest("bench-loop")).unwrap();
    let engine = Engine::new();
    let rhai_rule = engine.compile_file(rule_script.clone()).unwrap();
    let rhai_loops = engine.compile_file(here.join("loops.rhai")).unwrap();

    let order = json!({ "grams": 4200, "valueCents": 2000, "zone": "overseas", "express": true });
    let our_rule = || rule.call_blocking("shipping_quote_execute", &order).unwrap();
    let their_rule = || call(&engine, &rhai_rule, "shipping", (4200_i64, 2000_i64, "overseas", true));
    assert_eq!(our_rule(), their_rule().to_string());

    println!("| Work | ProtoScript | Rhai | Rhai ÷ ProtoScript |\n|---|---|---|---|");
    compare("`bench-rule`, one call", 20_000, our_rule, their_rule);
    for (name, parameter, size) in [("grid", "side", 100_i64), ("fib", "n", 20)] {
        let arguments = json!({ parameter: size });
        let ours = || loops.call_blocking(name, &arguments).unwrap();
        let theirs = || call(&engine, &rhai_loops, name, (size,));
        assert_eq!(ours(), theirs().as_int().unwrap());
        compare(&format!("`{name}({size})`"), 5, ours, theirs);
    }
    let load = || Project::load(&rule_manifest).unwrap();
    compare("load, Rhai making an engine", 50, load, || Engine::new().compile_file(rule_script.clone()).unwrap());
    compare("load, Rhai reusing an engine", 200, load, || engine.compile_file(rule_script.clone()).unwrap());
}
