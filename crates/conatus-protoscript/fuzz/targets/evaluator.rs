//! Well-typed programs made from the input's bytes, so that nearly every input gets past the
//! checker and runs.

#![no_main]

mod common;

use serde_json::json;

const MANIFEST: &str = r#"{"schemaVersion": 1, "projectFile": "Project.pts", "exports": [
    {"name": "run", "method": "Run"}, {"name": "method", "prototype": "C", "method": "M"}]}"#;

/// The forms of each kind of phrase, with `|` between them. `$x` stands for a phrase of kind `x`;
/// the first form has no phrase of its own kind, so that every program ends.
const GRAMMAR: &[(char, &str)] = &[
    (
        'P',
        "prototype A { int N = $i; string T = $s; A Next; Collection L = $c; function M(int i): int { $V $S return $i; } } \
           prototype B : A { N = $i; function M(int i): int { $V $S return (this cast A).M($i); } } \
           prototype D : A { Next = $n; } prototype C : D, B; prototype E { string N; function M(): string; } \
           function F(int i): int { $V $S return $i; } \
           function Run(int i): JsonObject { $V $S $S $S $S $S $S return $o; } \
           int i = 1; $V",
    ),
    (
        'V',
        "long l = 5L; double d = 0.5; decimal m = 1.25M; string s = \"aé\"; bool b = true; A n = new B(); \
           Prototype p = A; Collection c = [1]; JsonObject o = new JsonObject(); JsonArray a = new JsonArray(); \
           StringBuilder t = new StringBuilder();",
    ),
    (
        'S',
        "i++;|{ $S $S }|i = $i;|l += $l;|d *= $d;|m = $m;|s += $p;|s = $s;|b = $b;|n = $n;|p = $p;|c = $c;|o = $o;|a = $a;\
           |($n).N -= $i;|($n).Next = $n;|A.L = $c;|D.T = $s;|($c).Add($p);|($c).AddRange($c);|($c).RemoveAt($i);|($c).Clear();\
           |($c)[$i] = $p;|($c)[$i] += $p;|($o)[$s] = $j;|($a).Add($j);|($a)[$i] = $j;|($a).RemoveAt($i);|t.Append($p);\
           |($n).InsertTypeOf($p);|if ($b) $S else $S|while ($b) { $L }|for (int k = 0; k < 300; k++) { $L $L }\
           |do { $L } while ($b);|foreach (var x in $c) { p = x; $L }|foreach (A x in $c) { n = x; $L }\
           |foreach (double x in $a) { d = x; $L }|try { $S $S } catch { $S }|try { $S } finally { $S }\
           |try { $S } catch (OverflowException e) { p = e; $S } catch (Exception e) { s = e.Message; } finally { $S }\
           |throw new FormatException($s);|throw $p;|return null;",
    ),
    ('L', "try { $S } catch { }|$S|break;|continue;|try { $L $L } finally { $L }|if ($b) { $L }"),
    ('O', "+|-|*|/|%"),
    (
        'i',
        "i|0|1|2|-1|7|2147483647|-2147483648|($i $O $i)|-($i)|F($i)|($n).M($i)|($n).N|($n)?.Next.N|($s).Length|($c).Count\
           |($s).IndexOf($s, $i)|($s).LastIndexOf($s)|Math.Abs($i)|Math.Clamp($i, $i, $i)|Math.Sign($m)|Convert.ToInt32($p)\
           |($o).GetIntOrDefault($s, $i)|($j).ToInteger()|($b ? $i : $i)|($i ?? $i)|(($p) as int)",
    ),
    ('l', "l|9223372036854775807|-9223372036854775808|($l $O $i)|($l $O $l)|Convert.ToInt64($p)"),
    ('d', "d|1e308|5e-324|($l $O 3e38F)|($d $O $d)|($d $O $l)|Math.Round($d, $i)|Math.Floor($d)|Convert.ToDouble($p)"),
    (
        'm',
        "m|79228162514264337593543950335M|1e-28M|3M|($m $O $m)|($m $O $l)|Math.Round($m, $i)|Math.Ceiling($m)\
           |Math.Max($m, $l)|Convert.ToDecimal($p)|($j).ToDecimal()",
    ),
    (
        's',
        "s|\"\"|\"k\"|\"ß世\"|\"{0}{{\"|\"12\"|\"1e5\"|\"[1.50,{\\\"k\\\":null}]\"|($s + $p)|($s + $s + $m)|($n).T|t.ToString()\
           |($s).Substring($i)|($s).Remove($i, $i)|($s).Insert($i, $s)|($s).Replace($s, $s)|($s).PadLeft($i, $s)|($s).Trim($s)\
           |($s).ToUpper()|String.Join($c, $s)|String.Format($s, $c)|StringUtil.RightOfLast($s, $s)|($m).ToString(\"F3\")\
           |($l).ToString(\"D9\")|($p).ToString()|($p).PrototypeName|($o).ToJSON()|JsonUtil.ToStringExt($p)\
           |JsonUtil.ToSafeString($s)|($o).GetStringOrNull($s)",
    ),
    (
        'b',
        "b|false|($i < $i)|($d >= $l)|($p == $p)|($p > $p)|($b && $b)|!($b)|($p typeof B)|($p -> A { N > $i, $b })\
           |($c).Any(x => x == $p)|initialized(($n).Next)|($o).Remove($s)|StringUtil.InString($s, $s)|($n).TypeOf($p)",
    ),
    ('n', "n|A|B|C|D|new C()|new A { Next = $n, L = $c }|($n).Next|($p as A)|(($n).Clone() as A)|($b ? $n : $n)"),
    (
        'c',
        "c|[]|[$p, $p]|($n).L|($c).Flatten()|($c).GetRange($i, $i)|($c).Where(x => $b)|($s).Split($s)\
           |($n).GetAllParents()|($n).GetAllDescendants()|($n).GetParents()",
    ),
    ('o', "o|new JsonObject()|new JsonObject($s)|($o).GetJsonObjectOrDefault($s)|($j).ToJsonObject()"),
    ('a', "a|new JsonArray()|new JsonArray($s)|($o).GetJsonArrayOrDefault($s)"),
    ('j', "o[s]|$o|$a|$s|$m|$d|$b|($a)[$i]|new JsonValue($s)|Host.Echo($j)"),
    ('p', "p|E|$i|$l|$d|$m|$s|$b|$n|$c|$o|$j|($c)[$i]|($c).FirstOrDefault(x => $b)|($c).Last()|(p $O c[0])"),
];

fn expand(kind: char, depth: usize, choices: &mut impl Iterator<Item = u8>, out: &mut String) {
    let (_, forms) = GRAMMAR.iter().find(|(known, _)| *known == kind).unwrap();
    let forms: Vec<&str> = forms.split('|').collect();
    let choice = if depth < 12 && forms.len() > 1 { choices.next().unwrap_or(0) } else { 0 };
    let mut pieces = forms[usize::from(choice) % forms.len()].split('$');
    out.extend(pieces.next());
    for piece in pieces {
        // A value of another kind is made a `JsonValue` or a `Prototype`, as the phrase around it
        // expects.
        let inner = char::from(piece.as_bytes()[0]);
        let (open, close) = match inner {
            'j' => ("(", " as JsonValue)"),
            'p' => ("(", " as Prototype)"),
            _ => ("", ""),
        };
        out.push_str(open);
        expand(inner, depth + 1, choices, out);
        out.extend([close, &piece[1..]]);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut source = String::new();
    expand('P', 0, &mut input.iter().copied(), &mut source);
    common::write("Project.pts", source.as_bytes());
    let project = match common::loader().load(common::write("agentkit.json", MANIFEST.as_bytes())) {
        Ok(project) => project,
        // A setter may fail as it runs, and a program may be too large. Anything else is the
        // checker's fault.
        Err(error) => return assert!(error.diagnostics[0].message.contains("loading"), "{error}\n{source}"),
    };
    for (export, i) in [("run", 3), ("method", 0), ("run", -1)] {
        let _ = project.call_blocking(export, &json!({ "i": i }));
    }
});
