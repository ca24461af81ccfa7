//! Names, versions, and what each agent can see.

use std::collections::HashSet;

use conatus_core::tool::{CallOptions, Effect, ErrorCode, Tool, Toolbox, Tools};
use proptest::prelude::*;
use serde_json::json;

use crate::tool_support::{code, echo, events, registry, toolbox, worker};

fn named(name: &str) -> Tool {
    echo(name, json!({}))
}

fn listed(toolbox: &Toolbox) -> Vec<String> {
    toolbox
        .catalog()
        .tools()
        .iter()
        .map(|tool| tool.name().to_owned())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_highest_accepted_version_is_the_one_that_runs() {
    for (selector, versions, expected) in [
        ("", "0.9.9 1.2.0 1.0.0", Some("1.2.0")),
        ("*", "1.9.0 1.10.0", Some("1.10.0")),
        ("1.0.0", "1.0.0 1.2.0", Some("1.0.0")),
        ("NIGHTLY", "1.0.0 nightly", Some("nightly")),
        ("", "nightly 0.1.0", Some("0.1.0")),
        ("1.2", "1.2.0 1.2.7 1.3.0", Some("1.2.7")),
        ("1.2.*", "1.2.0 1.2.7 1.3.0", Some("1.2.7")),
        ("1.*", "1.1.0 1.3.5 2.0.0", Some("1.3.5")),
        ("1", "1.1.0 1.3.5 2.0.0", Some("1.3.5")),
        ("^1.0.0", "1.0.0 1.2.0 2.0.0", Some("1.2.0")),
        ("^0.2", "0.2.1 0.3.0", Some("0.2.1")),
        ("", "1.0.0 2.0.0-rc.1", Some("1.0.0")),
        ("^1", "1.0.0 1.1.0-rc.1", Some("1.0.0")),
        ("2.0.0-RC.1", "1.0.0 2.0.0-rc.1", Some("2.0.0-rc.1")),
        ("^2.0.0-rc.1", "2.0.0 2.0.0-rc.1", Some("2.0.0")),
        ("", "2.0.0-rc.1", None),
        ("^1.2", "1.1.0", None),
        ("^2.0.0", "1.0.0", None),
        (">= 1", "1.0.0", None),
    ] {
        let catalog = registry(
            versions
                .split(' ')
                .map(|version| worker("t").0.version(version)),
        )
        .bind("ops")
        .catalog();
        match catalog.prepare_version("t", selector, &json!({})) {
            Ok(call) => {
                assert_eq!(
                    call.run(CallOptions::default())
                        .await
                        .result
                        .unwrap()
                        .as_str(),
                    expected,
                    "{selector}"
                )
            }
            Err(error) => assert_eq!(
                (error.code, expected),
                (ErrorCode::VersionNotFound, None),
                "{selector}"
            ),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_toolbox_keeps_to_its_selector_and_a_miss_has_the_usual_events() {
    let tools = registry(["1.0.0", "2.0.0"].map(|version| worker("t").0.version(version)));
    let pinned = tools.bind("ops").version("t", "^1");
    assert_eq!(pinned.call("t", json!({})).await.unwrap(), "1.0.0");
    let seen = events(&tools);
    assert!(
        pinned
            .catalog()
            .prepare_version("t", "2", &json!({}))
            .is_err()
    );
    assert_eq!(*seen.lock(), ["ops calls t", "version_not_found"]);
}

#[test]
fn publishing_replaces_and_listing_is_ordered() {
    let tools = registry([
        named("b"),
        named("a").version("2.0.0"),
        named("a"),
        named("a").effect(Effect::Pure),
    ]);
    assert_eq!(
        format!("{tools:?}"),
        "[Tool(a 1.0.0, pure), Tool(a 2.0.0, write), Tool(b 1.0.0, write)]"
    );
    assert!(tools.unpublish("a", "2.0.0"));
    assert!(!tools.unpublish("a", "2.0.0"));
    assert!(!tools.unpublish("B", "1.0.0"));
    assert_eq!(tools.list().len(), 2);
}

#[test]
fn bad_names_and_versions_are_refused() {
    for tool in [
        named(""),
        named("mcp__a__b"),
        named("two words"),
        named("a*"),
        named(&"x".repeat(257)),
        named("a").version("1.2"),
    ] {
        assert!(Tools::new().publish(tool).is_err());
    }
}

#[test]
fn a_tool_cannot_take_the_name_that_models_use_for_another() {
    let dotted = named("a.b");
    let copy = named(&named("a.b").model_name());
    assert!(registry([dotted.clone()]).publish(copy.clone()).is_err());
    assert!(registry([copy]).publish(dotted).is_err());
}

#[tokio::test]
async fn a_hidden_tool_is_neither_listed_nor_called_nor_hinted_at() {
    let tools = registry(["fs.read", "fs.write", "mcp::files::list", "restart"].map(named));
    assert_eq!(listed(&tools.bind("all")).len(), 4);
    assert!(listed(&tools.bind("none").allow([""; 0])).is_empty());

    let narrow = tools
        .bind("ops")
        .allow(["FS.*"])
        .allow(["mcp::files::*"])
        .deny(["*write"]);
    assert_eq!(listed(&narrow), ["fs.read", "mcp::files::list"]);
    for name in [
        "fs.write",
        &named("fs.write").model_name(),
        "restart",
        "restartt",
        "FS.READ",
    ] {
        let error = narrow.call(name, json!({})).await.unwrap_err();
        assert!(
            error
                .for_model()
                .starts_with(&format!("Unknown tool: `{name}`")),
            "{error}"
        );
        assert!(!error.message.contains("mean `restart"), "{error}");
        assert!(!error.message.contains("mean `fs_write"), "{error}");
    }
    assert_eq!(code(&narrow, "mcp__files__list", json!({})).await, None);
}

#[tokio::test]
async fn private_tools_need_no_allowance_and_stay_private() {
    let tools = registry([named("shared").version("9.0.0")]);
    let own = tools
        .bind("ops")
        .allow(["shared"])
        .with(named("ask_dba"))
        .with(named("shared"));
    assert_eq!(listed(&own), ["ask_dba", "shared"]);
    assert_eq!(
        own.catalog().get("shared").unwrap().version_label(),
        "1.0.0"
    );
    assert_eq!(listed(&tools.bind("ops")), ["shared"]);
    assert_eq!(listed(&own.clone().deny(["ask_*"])), ["shared"]);
    assert_eq!(
        own.rebind(&Tools::new(), "other")
            .catalog()
            .prepare("ask_dba", &json!({}))
            .unwrap()
            .agent(),
        "other"
    );
}

#[tokio::test]
async fn a_mistake_in_a_toolbox_closes_it_and_is_named() {
    let open = toolbox(named("t"));
    for broken in [
        open.clone().deny(["t["]),
        open.clone().version("t", "~>1"),
        open.clone().with(named("a b")),
    ] {
        let mistake = broken.check().unwrap_err().to_string();
        assert!(
            broken
                .call("t", json!({}))
                .await
                .unwrap_err()
                .message
                .ends_with(&mistake)
        );
    }
    assert_eq!(code(&open, "t", json!({})).await, None);
}

#[tokio::test]
async fn a_group_is_replaced_whole_or_not_at_all_and_a_catalog_keeps_its_tools() {
    let tools = registry([named("native")]);
    let toolbox = tools.bind("ops");
    tools.replace_group("rules", ["a", "b"].map(named)).unwrap();
    let before = toolbox.catalog();
    assert!(
        std::ptr::eq(before.specs(), toolbox.catalog().specs()),
        "an unchanged catalog is not built again"
    );

    for bad in ["native", "c", "no good"] {
        assert_eq!(
            tools
                .replace_group("rules", ["c", bad].map(named))
                .unwrap_err()
                .subject,
            bad
        );
    }
    assert!(tools.publish(named("a")).is_err());
    assert_eq!(listed(&toolbox), ["a", "b", "native"]);

    tools.replace_group("rules", [named("c")]).unwrap();
    assert_eq!(listed(&toolbox), ["c", "native"]);
    assert!(
        before
            .prepare("a", &json!({}))
            .unwrap()
            .run(CallOptions::default())
            .await
            .result
            .is_ok()
    );
    tools.remove_group("rules");
    assert_eq!(listed(&toolbox), ["native"]);
}

#[test]
fn readers_never_see_half_a_replacement() {
    let tools = Tools::new();
    let sets = [["a", "b"].map(named), ["c", "d"].map(named)];
    let toolbox = tools.bind("ops");
    std::thread::scope(|threads| {
        let writer = threads.spawn(|| {
            (0..500).for_each(|n| tools.replace_group("g", sets[n % 2].clone()).unwrap())
        });
        while !writer.is_finished() {
            assert!(["", "ab", "cd"].contains(&&*listed(&toolbox).concat()));
        }
    });
    assert_eq!(listed(&toolbox), ["c", "d"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn model_names_are_valid_unique_and_stable(names in prop::collection::hash_set("(mcp::)?(x{60})?(a|_|__|::|\\.|é|7){1,4}", 1..30)) {
        let catalog = registry(names.iter().map(|name| named(name))).bind("ops").catalog();
        prop_assert_eq!(catalog.specs().iter().map(|spec| &spec.name).collect::<HashSet<_>>().len(), names.len());
        for (spec, tool) in catalog.specs().iter().zip(catalog.tools()) {
            prop_assert!(spec.name.len() <= 64 && spec.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
            prop_assert_eq!(&*spec.name, named(tool.name()).model_name());
            prop_assert_eq!(catalog.get(&spec.name).map(Tool::name), Some(tool.name()));
        }
    }
}
