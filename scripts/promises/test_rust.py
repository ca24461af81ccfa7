"""The Rust that 0.1.0 shows its users compiles and runs against today's crates."""

import re
import tomllib
import unittest
from pathlib import Path

from .build import Build
from .support import RELEASE, ROOT, run, scratch

# What the examples depend on.
CRATES = [
    "axum",
    "clap",
    "conatus",
    "futures_util",
    "schemars",
    "serde",
    "serde_json",
    "tempfile",
    "tokio",
    "tower",
    "tracing",
    "tracing_subscriber",
]
INNER_CRATES = [f"conatus_{name}" for name in ["core", "mcp", "models", "protoscript", "restate", "server", "sqlite"]]

CORE = "crates/conatus-core/src"
HELLO_TESTS = "crates/conatus/tests/it/examples.rs"

# Every change that the source needs: a file, its old text, the new text, and words of the changelog's step.
STEPS = [
    (HELLO_TESTS, 'metrics = &run.agent("hello-tools").metrics', 'agent = run.agent("hello-tools")', "`Tools.Errors`"),
    (HELLO_TESTS, 'metrics["Tools.TotalInvoked"]', "agent.tool_calls", "`tool_calls`"),
    (HELLO_TESTS, 'metrics["Tools.Errors"]', "agent.tool_errors", "`tool_errors`"),
    (HELLO_TESTS, 'metrics["Tools.LastTool"], "echo"', 'agent.last_tool.as_deref(), Some("echo")', "`last_tool`"),
    (f"{CORE}/tool/policy.rs", "Retry", "RetryPolicy", "`tool::RetryPolicy`"),
    (f"{CORE}/engine/cron.rs", "use conatus_core::", "use conatus::", "`engine::Cron`"),
    (f"{CORE}/model/script_file/mod.rs", "use conatus_core::", "use conatus::", "`model::ScriptFile`"),
    (f"{CORE}/store/jsonl/mod.rs", "use conatus_core::", "use conatus::", "`store::JsonlStore`"),
]


def upgraded_release() -> Path:
    """A copy of the source, with the changelog's steps taken."""
    folder = scratch(RELEASE)
    upgrading = (ROOT / "CHANGELOG.md").read_text().split("### Upgrading from 0.1.0")[1]
    for name, old, new, words in STEPS:
        assert words in upgrading, f"the changelog has no step with {words}"
        text = (folder / name).read_text()
        assert old in text, f"{name} does not have {old}"
        (folder / name).write_text(text.replace(old, new))
    return folder


def examples_in_comments(file: Path) -> list[str]:
    """The Rust examples in a file's documentation, with their fences."""
    documentation = "\n".join(re.findall(r"^ *//[/!] ?(.*)", file.read_text(), re.MULTILINE))
    fenced = re.findall(r"^```.*?^```", documentation, re.MULTILINE | re.DOTALL)
    return [block for block in fenced if not block.startswith("```text")]


def count_passed(output: str) -> int:
    return sum(int(count) for count in re.findall(r"test result: ok\. (\d+) passed", output))


class Rust(unittest.TestCase):
    today: Build
    source: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.today = Build("today")
        cls.source = upgraded_release()

    def run_own_tests(self, root: Path, file_of_tests: Path) -> None:
        tests = self.today.compile(root, CRATES, "--test")
        written = len(re.findall(r"#\[(?:tokio::)?test\b", file_of_tests.read_text()))
        self.assertEqual(count_passed(run(tests, folder=root.parent.parent)), written)

    def test_the_features_are_still_there(self) -> None:
        old, new = (
            tomllib.loads((root / "crates/conatus/Cargo.toml").read_text())["features"] for root in [RELEASE, ROOT]
        )
        self.assertLessEqual(set(old), set(new))
        self.assertLessEqual(set(old["default"]), set(new["default"]))

    def test_the_examples_of_the_manual_and_the_readme(self) -> None:
        # Those that need a key or a server, or never end, are marked `no_run`, and are only compiled.
        pages = self.source / "crates/conatus/src/manual.rs"
        output = run("rustdoc", "--test", pages, *self.today.flags(CRATES), folder=ROOT)
        text = "".join(page.read_text() for page in [self.source / "README.md", *self.source.glob("docs/*.md")])
        self.assertEqual(count_passed(output), text.count("```rust"))

    def test_the_examples_of_the_api_reference(self) -> None:
        files = sorted(self.source.glob("crates/*/src/**/*.rs"))
        examples = [(file, example) for file in files for example in examples_in_comments(file)]
        page = scratch() / "reference.rs"
        page.write_text(
            "".join(
                f'#[doc = r#####"{example}"#####] mod {file.stem}_{number} {{}}\n'
                for number, (file, example) in enumerate(examples)
            )
        )
        output = run("rustdoc", "--test", page, *self.today.flags(CRATES + INNER_CRATES), folder=ROOT)
        self.assertEqual(count_passed(output), len(examples))

    def test_the_hello_examples_pass_their_tests(self) -> None:
        # This takes in every example, with its `main`.
        tests = self.source / HELLO_TESTS
        self.run_own_tests(tests, tests)

    def test_the_applications_pass_their_tests(self) -> None:
        for name in ["incident-investigation", "referral-readiness", "return-resolution"]:
            with self.subTest(name):
                source = self.source / "examples" / name / "src"
                self.run_own_tests(source / "main.rs", source / "tests.rs")
