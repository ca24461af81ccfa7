//! Strings. Lengths and positions count Unicode scalar values.

use super::{Builtin, constructor, function, method, property};
use crate::types::ExceptionKind;
use crate::types::Type::{Any, Bool, Builder, Int, List, Text};
use crate::values::heap::{ITEM_BYTES, Object};
use crate::values::{Outcome, Value, World, excerpt, fail, throw};

pub(super) static STRING: &[Builtin] = &[
    property("Length", Int, |w, a| Value::count(w.measured(a[0])?.1)),
    method("Contains", &[Text], Bool, |w, a| {
        Ok(Value::Bool(w.text(a[0])?.contains(w.text(a[1])?)))
    }),
    method("StartsWith", &[Text], Bool, |w, a| {
        Ok(Value::Bool(w.measured(a[0])?.0.starts_with(w.text(a[1])?)))
    }),
    method("EndsWith", &[Text], Bool, |w, a| {
        Ok(Value::Bool(w.measured(a[0])?.0.ends_with(w.text(a[1])?)))
    }),
    method("Equals", &[Text], Bool, |w, a| {
        w.equal(a[0], a[1]).map(Value::Bool)
    }),
    method("IndexOf", &[Text, Int], Int, index_of).last_optional(),
    method("LastIndexOf", &[Text], Int, |w, a| {
        let text = w.text(a[0])?;
        text.rfind(w.text(a[1])?).map_or(Ok(Value::Int(-1)), |at| {
            Value::count(text[..at].chars().count())
        })
    }),
    method("Substring", &[Int, Int], Text, |w, a| {
        w.new_text(cut(w, a)?[1].to_owned())
    })
    .last_optional(),
    method("Remove", &[Int, Int], Text, |w, a| {
        let [before, _, after] = cut(w, a)?;
        w.new_text([before, after].concat())
    })
    .last_optional(),
    method("Insert", &[Int, Text], Text, |w, a| {
        let [before, after, _] = cut(w, &a[..2])?;
        w.new_text([before, w.text(a[2])?, after].concat())
    }),
    method("Replace", &[Text, Text], Text, replace),
    method("Trim", &[Text], Text, |w, a| {
        trim(w, a, |text, unwanted| text.trim_matches(unwanted))
    })
    .last_optional(),
    method("TrimStart", &[Text], Text, |w, a| {
        trim(w, a, |text, it| text.trim_start_matches(it))
    })
    .last_optional(),
    method("TrimEnd", &[Text], Text, |w, a| {
        trim(w, a, |text, it| text.trim_end_matches(it))
    })
    .last_optional(),
    method("ToUpper", &[], Text, |w, a| {
        w.new_text(recase(w, a[0], upper)?)
    }),
    method("ToUpperInvariant", &[], Text, |w, a| {
        w.new_text(recase(w, a[0], upper)?)
    }),
    method("ToLower", &[], Text, |w, a| {
        w.new_text(recase(w, a[0], lower)?)
    }),
    method("ToLowerInvariant", &[], Text, |w, a| {
        w.new_text(recase(w, a[0], lower)?)
    }),
    method("PadLeft", &[Int, Text], Text, |w, a| {
        w.new_text(padding(w, a)? + w.text(a[0])?)
    })
    .last_optional(),
    method("PadRight", &[Int, Text], Text, |w, a| {
        w.new_text([w.text(a[0])?, &padding(w, a)?].concat())
    })
    .last_optional(),
    method("Split", &[Text], List, split),
    method("ToString", &[], Text, |_, a| Ok(a[0])),
];

pub(super) static STRING_CLASS: &[Builtin] = &[
    function("IsNullOrEmpty", &[Text], Bool, |w, a| {
        Ok(Value::Bool(a[0].is_null() || w.measured(a[0])?.1 == 0))
    }),
    function("IsNullOrWhiteSpace", &[Text], Bool, is_blank),
    function("Join", &[List, Text], Text, join),
    function("Format", &[Text, List], Text, format),
];

pub(super) static STRING_UTIL: &[Builtin] = &[
    function("IsEmpty", &[Text], Bool, is_blank),
    function("EqualNoCase", &[Text, Text], Bool, |w, a| {
        if a[0].is_null() && a[1].is_null() {
            Ok(Value::Bool(true))
        } else {
            caseless(w, a, |a, b| a == b)
        }
    }),
    function("InString", &[Text, Text], Bool, |w, a| {
        caseless(w, a, |text, part| text.contains(part))
    }),
    function("StartsWith", &[Text, Text], Bool, |w, a| {
        caseless(w, a, |text, part| text.starts_with(part))
    }),
    function("EndsWith", &[Text, Text], Bool, |w, a| {
        caseless(w, a, |text, part| text.ends_with(part))
    }),
    function("LeftOfFirst", &[Text, Text], Text, |w, a| {
        side(w, a, |s, mark| s.split_once(mark).unwrap_or((s, "")).0)
    }),
    function("LeftOfLast", &[Text, Text], Text, |w, a| {
        side(w, a, |s, mark| s.rsplit_once(mark).unwrap_or((s, "")).0)
    }),
    function("RightOfFirst", &[Text, Text], Text, |w, a| {
        side(w, a, |s, mark| s.split_once(mark).unwrap_or_default().1)
    }),
    function("RightOfLast", &[Text, Text], Text, |w, a| {
        side(w, a, |s, mark| s.rsplit_once(mark).unwrap_or_default().1)
    }),
];

pub(super) static BUILDER: &[Builtin] = &[
    constructor(&[], Builder, |w, _| {
        w.heap
            .add(Object::Builder(String::new()))
            .map(Value::Builder)
    }),
    method("Append", &[Any], Builder, |w, a| append(w, a, "")),
    method("AppendLine", &[Any], Builder, |w, a| append(w, a, "\n")).last_optional(),
    method("ToString", &[], Text, |w, a| {
        w.new_text(w.builder(a[0])?.clone())
    }),
];

/// The receiver in three parts, the middle one given by a start and an optional length.
fn cut<'w>(world: &'w World, arguments: &[Value]) -> Outcome<[&'w str; 3]> {
    let (text, length) = world.measured(arguments[0])?;
    let split = |part: &'w str, characters: usize| -> Outcome<(&'w str, &'w str)> {
        if text.len() == length {
            return Ok(part.split_at(characters));
        }
        world.meter.spend_on_bytes(characters)?;
        let mut rest = part.chars();
        if let Some(last) = characters.checked_sub(1) {
            rest.nth(last);
        }
        Ok(part.split_at(part.len() - rest.as_str().len()))
    };
    let start = arguments[1].up_to(length)?;
    let (before, rest) = split(text, start)?;
    let (middle, after) = match arguments.get(2) {
        Some(count) => split(rest, count.up_to(length - start)?)?,
        None => (rest, ""),
    };
    Ok([before, middle, after])
}

fn index_of(world: &mut World, arguments: &[Value]) -> Outcome {
    let from = arguments.get(2).copied().unwrap_or(Value::Int(0));
    let [_, rest, _] = cut(world, &[arguments[0], from])?;
    let found = rest.find(world.text(arguments[1])?);
    world.meter.spend_on_bytes(found.unwrap_or(rest.len()))?;
    match found {
        Some(at) => Value::count(from.int()? as usize + rest[..at].chars().count()),
        None => Ok(Value::Int(-1)),
    }
}

/// The receiver, the text to look for in it, and how often that occurs.
fn occurrences<'w>(world: &'w World, arguments: &[Value]) -> Outcome<(&'w str, &'w str, usize)> {
    let text = world.text(arguments[0])?;
    let sought = world.text(arguments[1])?;
    if sought.is_empty() {
        return throw(ExceptionKind::Argument, "the text to look for is empty");
    }
    let count = text.matches(sought).count();
    world.meter.spend(count)?;
    Ok((text, sought, count))
}

fn replace(world: &mut World, arguments: &[Value]) -> Outcome {
    let (text, old, count) = occurrences(world, arguments)?;
    let new = world.text(arguments[2])?;
    world.heap.has_room(count.saturating_mul(new.len()))?;
    world.new_text(text.replace(old, new))
}

fn split(world: &mut World, arguments: &[Value]) -> Outcome {
    let (text, separator, count) = occurrences(world, arguments)?;
    world.heap.has_room(text.len() + count * ITEM_BYTES)?;
    let pieces: Vec<Box<str>> = text.split(separator).map(Box::from).collect();
    let items = pieces
        .into_iter()
        .map(|piece| world.new_text(piece))
        .collect::<Outcome<_>>()?;
    world.new_list(items)
}

fn character(world: &World, value: Value) -> Outcome<char> {
    let text = world.text(value)?;
    text.parse()
        .or_else(|_| fail(format!("expected one character, found {}", excerpt(text))))
}

type Trimmer = for<'t> fn(&'t str, &dyn Fn(char) -> bool) -> &'t str;

fn trim(world: &mut World, arguments: &[Value], trimmer: Trimmer) -> Outcome {
    let given = arguments
        .get(1)
        .map(|&given| character(world, given))
        .transpose()?;
    let trimmed = trimmer(world.text(arguments[0])?, &|c| {
        given.map_or(c.is_whitespace(), |given| c == given)
    });
    world.new_text(trimmed.to_owned())
}

fn padding(world: &World, arguments: &[Value]) -> Outcome<String> {
    let missing = arguments[1]
        .up_to(i32::MAX as usize)?
        .saturating_sub(world.measured(arguments[0])?.1);
    let filler = arguments
        .get(2)
        .map_or(Ok(' '), |&given| character(world, given))?;
    world
        .heap
        .has_room(missing.saturating_mul(filler.len_utf8()))?;
    Ok(filler.to_string().repeat(missing))
}

fn upper(c: char) -> char {
    sole(c.to_uppercase()).unwrap_or(c)
}

fn lower(c: char) -> char {
    sole(c.to_lowercase()).unwrap_or(c)
}

fn sole(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
    if mapped.len() == 1 {
        mapped.next()
    } else {
        None
    }
}

fn recase(world: &World, text: Value, map: fn(char) -> char) -> Outcome<String> {
    let (text, length) = world.measured(text)?;
    world.meter.spend(length / 4)?;
    Ok(text.chars().map(map).collect())
}

/// Null contains nothing, and is in nothing.
fn caseless(world: &World, arguments: &[Value], test: fn(&str, &str) -> bool) -> Outcome {
    let holds = !arguments.iter().any(|text| text.is_null())
        && test(
            &recase(world, arguments[0], upper)?,
            &recase(world, arguments[1], upper)?,
        );
    Ok(Value::Bool(holds))
}

fn side(
    world: &mut World,
    arguments: &[Value],
    pick: for<'t> fn(&'t str, &str) -> &'t str,
) -> Outcome {
    world.new_text(pick(world.text(arguments[0])?, world.text(arguments[1])?).to_owned())
}

fn is_blank(world: &mut World, arguments: &[Value]) -> Outcome {
    Ok(Value::Bool(
        arguments[0].is_null() || world.text(arguments[0])?.trim().is_empty(),
    ))
}

fn join(world: &mut World, arguments: &[Value]) -> Outcome {
    let mut joined = String::new();
    for (at, &item) in world.items(arguments[0])?.iter().enumerate() {
        world.meter.spend(1)?;
        if at > 0 {
            world.write(&mut joined, arguments[1])?;
        }
        world.write(&mut joined, item)?;
    }
    world.new_text(joined)
}

fn format(world: &mut World, arguments: &[Value]) -> Outcome {
    let mut rest = world.text(arguments[0])?;
    let items = world.items(arguments[1])?;
    let mut text = String::new();
    while let Some(at) = rest.find(['{', '}']) {
        world.meter.spend(1)?;
        world.append(&mut text, &rest[..at])?;
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            text.push_str(&rest[..1]);
            rest = &rest[2..];
            continue;
        }
        let hole = rest.strip_prefix('{').and_then(|hole| hole.split_once('}'));
        let Some((&item, after)) =
            hole.and_then(|(index, after)| Some((items.get(index.parse::<usize>().ok()?)?, after)))
        else {
            let message = format!(
                "expected the index of one of {} values in braces at {}",
                items.len(),
                excerpt(rest)
            );
            return throw(ExceptionKind::Format, message);
        };
        world.write(&mut text, item)?;
        rest = after;
    }
    world.new_text(text + rest)
}

fn append(world: &mut World, arguments: &[Value], ending: &str) -> Outcome {
    let mut text = String::new();
    if let Some(&value) = arguments.get(1) {
        world.write(&mut text, value)?;
    }
    text.push_str(ending);
    // The buffer doubles as it grows.
    world.heap.reserve(2 * text.len())?;
    world.builder_mut(arguments[0])?.push_str(&text);
    Ok(arguments[0])
}
