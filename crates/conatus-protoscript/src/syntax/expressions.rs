//! Parses expressions.

use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use super::{Binary, Comparison, Expr, ExprKind, Link, Name, Step, TypeTest, Unary};
use crate::diagnostic::Span;
use crate::types::{Arithmetic, Type};
use crate::values::{Value, number};

/// The precedence of `<`, which the type tests share.
const RELATION: u8 = 4;

fn binary_operator(symbol: &str) -> Option<(u8, Binary)> {
    Some(match symbol {
        "??" => (0, Binary::Coalesce),
        "||" => (1, Binary::Or),
        "&&" => (2, Binary::And),
        "==" => (3, Binary::Compare(Comparison::Equal)),
        "!=" => (3, Binary::Compare(Comparison::NotEqual)),
        "<" => (RELATION, Binary::Compare(Comparison::Less)),
        "<=" => (RELATION, Binary::Compare(Comparison::LessOrEqual)),
        ">" => (RELATION, Binary::Compare(Comparison::Greater)),
        ">=" => (RELATION, Binary::Compare(Comparison::GreaterOrEqual)),
        "+" => (5, Binary::Arithmetic(Arithmetic::Add)),
        "-" => (5, Binary::Arithmetic(Arithmetic::Subtract)),
        "*" => (6, Binary::Arithmetic(Arithmetic::Multiply)),
        "/" => (6, Binary::Arithmetic(Arithmetic::Divide)),
        "%" => (6, Binary::Arithmetic(Arithmetic::Remainder)),
        _ => return None,
    })
}

impl Parser<'_> {
    fn finish(&self, start: Span, kind: ExprKind) -> Expr {
        Expr {
            kind: Box::new(kind),
            span: self.since(start),
        }
    }

    pub(super) fn expression(&mut self) -> Parsed<Expr> {
        self.nested(Self::conditional)
    }

    fn conditional(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let mut arms = Vec::new();
        let mut last = self.chain(0)?;
        while self.eat("?") {
            arms.push((last, self.expression()?));
            self.expect(":")?;
            last = self.chain(0)?;
        }
        Ok(if arms.is_empty() {
            last
        } else {
            self.finish(
                start,
                ExprKind::Conditional {
                    arms,
                    otherwise: last,
                },
            )
        })
    }

    /// An operand, and the operators after it whose precedence is at least `lowest`.
    fn chain(&mut self, lowest: u8) -> Parsed<Expr> {
        let start = self.span();
        let first = self.unary()?;
        let mut links = Vec::new();
        while let Some(link) = self.link(lowest)? {
            links.push(link);
        }
        Ok(if links.is_empty() {
            first
        } else {
            self.finish(start, ExprKind::Chain(first, links))
        })
    }

    fn link(&mut self, lowest: u8) -> Parsed<Option<Link>> {
        if self.peek(0) == ">" && self.peek(1) == ">" {
            return self.unsupported("bit operators", "divide by a power of two");
        }
        match binary_operator(self.peek(0)) {
            Some((precedence, operator)) if precedence >= lowest => {
                self.advance();
                Ok(Some(Link::Binary(
                    operator,
                    self.nested(|parser| parser.chain(precedence + 1))?,
                )))
            }
            None if lowest <= RELATION => self.type_test(),
            _ => Ok(None),
        }
    }

    fn type_test(&mut self) -> Parsed<Option<Link>> {
        let test = match self.peek(0) {
            "typeof" => TypeTest::Is,
            "as" => TypeTest::As,
            "cast" => TypeTest::Cast,
            "!" if self.peek(1) == "typeof" => {
                self.advance();
                TypeTest::IsNot
            }
            "is" => return self.unsupported("`is`", "write `x typeof P`, or `x == null`"),
            "->" => {
                self.advance();
                let target = self.target()?;
                self.expect("{")?;
                return Ok(Some(Link::Categorize(
                    target,
                    self.separated("}", Self::expression)?,
                )));
            }
            _ => return Ok(None),
        };
        self.advance();
        Ok(Some(Link::Test(test, self.target()?)))
    }

    /// A leading dot marks a name as full, so that no enclosing namespace is tried.
    fn target(&mut self) -> Parsed<Name> {
        let Kind::Prototype(name) = &self.token(0).kind else {
            return self.name();
        };
        let name = Name {
            text: format!(".{name}"),
            span: self.span(),
        };
        self.advance();
        Ok(name)
    }

    fn unary(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let operator = match self.peek(0) {
            "!" => Unary::Not,
            "-" => Unary::Minus,
            "+" => Unary::Plus,
            _ => return self.path(),
        };
        self.advance();
        // The sign is read with the digits so that the least `int` and `long` can be written.
        let kind = if operator == Unary::Minus
            && self.token(0).kind == Kind::Number
            && self.peek(1) != "."
        {
            self.number("-")
        } else {
            ExprKind::Unary(operator, self.nested(Self::unary)?)
        };
        Ok(self.finish(start, kind))
    }

    fn path(&mut self) -> Parsed<Expr> {
        let start = self.span();
        let head = if self.peek(0) == "(" {
            self.parenthesized()?
        } else {
            let kind = self.primary()?;
            self.finish(start, kind)
        };
        let mut steps = Vec::new();
        while let Some(step) = self.step()? {
            steps.push(step);
        }
        Ok(if steps.is_empty() {
            head
        } else {
            self.finish(start, ExprKind::Path(head, steps))
        })
    }

    fn step(&mut self) -> Parsed<Option<Step>> {
        let optional = self.eat("?.");
        if optional || self.eat(".") {
            Ok(Some(Step::Member {
                name: self.word()?,
                arguments: self.arguments()?,
                optional,
            }))
        } else if self.eat("[") {
            let index = self.expression()?;
            self.expect("]")?;
            Ok(Some(Step::Index(index)))
        } else {
            Ok(None)
        }
    }

    fn parenthesized(&mut self) -> Parsed<Expr> {
        let close = 1 + self.name_length(1);
        let operand_follows = match self.token(close + 1).kind {
            Kind::Word => !matches!(self.peek(close + 1), "typeof" | "as" | "cast" | "is"),
            Kind::Number | Kind::Text(_) => true,
            _ => self.peek(close + 1) == "(",
        };
        if close > 1 && self.peek(close) == ")" && operand_follows {
            return self.unsupported(
                "`(T)x` casts",
                "write `x as T`, or for numbers `Convert.ToInt32(x)`",
            );
        }
        self.advance();
        let inner = self.expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    /// The arguments in parentheses, if there are parentheses.
    pub(super) fn arguments(&mut self) -> Parsed<Option<Vec<Expr>>> {
        self.eat("(")
            .then(|| self.separated(")", Self::argument))
            .transpose()
    }

    fn argument(&mut self) -> Parsed<Expr> {
        if self.peek(1) != "=>" {
            return self.expression();
        }
        let parameter = self.word()?;
        self.advance();
        let body = self.expression()?;
        Ok(self.finish(parameter.span, ExprKind::Lambda(parameter, body)))
    }

    fn primary(&mut self) -> Parsed<ExprKind> {
        match self.token(0).kind.clone() {
            Kind::Number => Ok(self.number("")),
            Kind::Text(text) => {
                self.advance();
                Ok(ExprKind::Text(text))
            }
            Kind::Prototype(_) => self.target().map(ExprKind::Prototype),
            Kind::OpenInterpolation => self.interpolation(),
            Kind::Word if self.is_word(1) && self.eat("new") => self.construction(),
            Kind::Word => self.named(),
            _ if self.eat("[") => self.separated("]", Self::expression).map(ExprKind::List),
            _ => self.expected("an expression"),
        }
    }

    fn named(&mut self) -> Parsed<ExprKind> {
        self.refuse_foreign_keyword()?;
        let name = self.word()?;
        Ok(match name.text.as_str() {
            "true" => ExprKind::Literal(Value::Bool(true)),
            "false" => ExprKind::Literal(Value::Bool(false)),
            "null" => ExprKind::Literal(Value::Null),
            "this" => ExprKind::This,
            "nameof" if self.eat("(") => {
                let text = self.word()?.text;
                self.expect(")")?;
                ExprKind::Text(text)
            }
            "initialized" if self.eat("(") => {
                let field = self.expression()?;
                self.expect(")")?;
                ExprKind::Initialized(field)
            }
            _ => match self.arguments()? {
                Some(arguments) => ExprKind::Call(name, arguments),
                None => ExprKind::Name(name),
            },
        })
    }

    fn construction(&mut self) -> Parsed<ExprKind> {
        let ty = self.type_name()?;
        let arguments = self.arguments()?.unwrap_or_default();
        let fields = if self.eat("{") {
            self.separated("}", Self::field_value)?
        } else {
            Vec::new()
        };
        Ok(ExprKind::New {
            ty,
            arguments,
            fields,
        })
    }

    fn interpolation(&mut self) -> Parsed<ExprKind> {
        self.advance();
        let mut pieces = Vec::new();
        loop {
            let (Kind::Text(text), span) = (self.token(0).kind.clone(), self.span()) else {
                return self.expected("the rest of the string");
            };
            pieces.push(Expr {
                kind: Box::new(ExprKind::Text(text)),
                span,
            });
            self.advance();
            if !self.eat("{") {
                self.advance();
                return Ok(ExprKind::Interpolation(pieces));
            }
            pieces.push(self.expression()?);
            if self.peek(0) == ":" {
                return self.unsupported(
                    "formats in interpolated strings",
                    r#"write `{x.ToString("F2")}`"#,
                );
            }
            self.expect("}")?;
        }
    }

    fn number(&mut self, sign: &str) -> ExprKind {
        let text = format!("{sign}{}", self.peek(0));
        let digits = text.trim_end_matches(char::is_alphabetic);
        let types: &[Type] = match (&text[digits.len()..], digits.contains(['.', 'e', 'E'])) {
            ("", false) => &[Type::Int, Type::Long],
            ("L" | "l", false) => &[Type::Long],
            ("" | "D" | "d", _) => &[Type::Double],
            ("F" | "f", _) => &[Type::Float],
            ("M" | "m", _) => &[Type::Decimal],
            _ => &[],
        };
        let value = types.iter().find_map(|&ty| number::parse(digits, ty));
        if value.is_none() {
            self.report.error(
                self.span(),
                format!("`{text}` is not a number, or is out of range"),
            );
        }
        self.advance();
        ExprKind::Literal(value.unwrap_or(Value::Int(0)))
    }
}
