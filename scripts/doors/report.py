"""The results as tables in Markdown."""

from doors.cases import Line

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def tables(lines: list[Line], measure: str) -> str:
    parts = []
    for part, write in {"cases": growth, "rate": rates, "million": million}.items():
        if own := [line for line in lines if line["part"] == part]:
            parts.append("\n".join(markdown(write(own, measure))))
    return "\n\n".join(parts)


def markdown(rows: list[list[str]]) -> list[str]:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return [heading, "|---" * len(rows[0]) + "|", *body]


def figure(line: Line, measure: str) -> str:
    if "failed" in line:
        return "failed"
    number = line[measure]
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def growth(lines: list[Line], measure: str) -> list[list[str]]:
    stores = list(dict.fromkeys(line["store"] for line in lines))
    sizes = " / ".join(dict.fromkeys(str(line["size"]) for line in lines))
    unit = "ms" if measure == "ms" else "CPU ms"
    rows = [["Door", "Case", "Work grows with"]]
    for store in stores:
        rows[0] += [f"{STORES[store]}, {unit} at {sizes}", "Growth"]
    for door, case, grows_with in dict.fromkeys((line["door"], line["case"], line["grows_with"]) for line in lines):
        row = [door, case, grows_with]
        for store in stores:
            own = [line for line in lines if (line["door"], line["case"], line["store"]) == (door, case, store)]
            times = [line[measure] for line in own if measure in line]
            is_whole = len(times) == len(own) > 1 and times[0] > 0
            row.append(" / ".join(figure(line, measure) for line in own))
            row.append(f"{times[-1] / times[0]:.1f} ×" if is_whole else "")
        rows.append(row)
    return rows


def rates(lines: list[Line], _measure: str) -> list[list[str]]:
    rows = [["64 at once", "Turns a second", "Of the library", "CPU µs a turn", "The sender's CPU µs"]]
    for line in lines:
        door = "The library" if line["door"] == "rust" else "Webhook to stored answer"
        figures = [line.get(name) for name in ("turns_per_s", "of_library", "cpu_us_a_turn", "sender_cpu_us_a_turn")]
        rows.append([f"{door}, on {STORES[line['store']]}", *("" if one is None else f"{one:,}" for one in figures)])
    return rows


def million(lines: list[Line], measure: str) -> list[list[str]]:
    """Waiting is that of the first run, which may have to go to the disk."""
    shown, unit = ("first_ms", "ms") if measure == "ms" else (measure, "CPU ms")
    rows = [[f"With {lines[0]['turns']:,} stored turns", f"Beside a host, {unit}", f"With no host, {unit}"]]
    for case in dict.fromkeys(line["case"] for line in lines):
        by_door = {line["door"]: figure(line, shown) for line in lines if line["case"] == case}
        rows.append([case, by_door.get("command", ""), by_door.get("alone", "")])
    return rows
