//! Parses statements.

use super::parser::{Parsed, Parser};
use super::{Assignment, Catch, Expr, ExprKind, Loop, Statement, StatementKind};
use crate::types::Arithmetic;
use crate::values::Value;

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Parsed<Vec<Statement>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.eat("}") {
            let span = self.span();
            let broken = Statement {
                kind: StatementKind::Broken,
                span,
            };
            if self.at_end() || self.at_function() || self.at_prototype() {
                self.report.incomplete |= self.expect("}").is_err();
                statements.push(broken);
                break;
            }
            statements.push(self.recovering(Self::statement).unwrap_or(broken));
        }
        Ok(statements)
    }

    pub(super) fn statement(&mut self) -> Parsed<Statement> {
        self.refuse_foreign_keyword()?;
        let span = self.span();
        let parse: fn(&mut Self) -> Parsed<StatementKind> = match self.peek(0) {
            "{" => |parser| parser.block().map(StatementKind::Block),
            "if" => Self::conditional_statement,
            "while" => Self::while_loop,
            "do" => Self::do_loop,
            "for" => Self::for_loop,
            "foreach" => Self::foreach_loop,
            "try" => Self::try_statement,
            _ => Self::terminated,
        };
        Ok(Statement {
            kind: self.nested(parse)?,
            span,
        })
    }

    /// The body of an `if` or a loop. Its braces are not a further level of nesting.
    fn body(&mut self) -> Parsed<Statement> {
        let span = self.span();
        match self.peek(0) {
            "{" => Ok(Statement {
                kind: StatementKind::Block(self.block()?),
                span,
            }),
            ";" => self.expected("a statement"),
            _ => self.statement(),
        }
    }

    fn terminated(&mut self) -> Parsed<StatementKind> {
        let kind = if self.peek(0) == ";" {
            StatementKind::Block(Vec::new())
        } else if self.eat("return") {
            StatementKind::Return(
                (!matches!(self.peek(0), ";" | "}"))
                    .then(|| self.expression())
                    .transpose()?,
            )
        } else if self.eat("throw") {
            StatementKind::Throw(self.expression()?)
        } else if self.eat("break") {
            StatementKind::Break
        } else if self.eat("continue") {
            StatementKind::Continue
        } else if matches!(self.peek(0), "else" | "catch" | "finally") {
            return self.expected("a statement");
        } else {
            self.simple()?.kind
        };
        self.semicolon()?;
        Ok(kind)
    }

    fn at_variable(&self) -> bool {
        let after = self.name_length(0);
        if after == 0 || self.peek(0) == "new" {
            return false;
        }
        match self.peek(after) {
            "typeof" | "as" | "cast" | "is" => matches!(self.peek(after + 1), "=" | ";"),
            "[" => self.peek(after + 1) == "]",
            "<" => matches!(
                self.peek(after + 1 + self.name_length(after + 1)),
                ">" | "," | "<"
            ),
            _ => self.is_word(after),
        }
    }

    /// A declaration, an assignment or an expression, without its `;`.
    fn simple(&mut self) -> Parsed<Statement> {
        let span = self.span();
        let kind = if self.at_variable() {
            self.variable()?
        } else {
            self.assignment()?
        };
        Ok(Statement { kind, span })
    }

    fn variable(&mut self) -> Parsed<StatementKind> {
        let constant = self.eat("const");
        let external = self.eat("extern");
        let mut variable = Box::new(self.typed_name()?);
        if self.peek(0) == "(" {
            let help = "outside a prototype, write `function Name(parameters): type { ... }` at file level";
            return self.unsupported("function declarations of this form", help);
        }
        variable.constant = constant;
        variable.external = external;
        variable.value = self.eat("=").then(|| self.expression()).transpose()?;
        Ok(StatementKind::Variable(variable))
    }

    fn assignment(&mut self) -> Parsed<StatementKind> {
        let target = self.expression()?;
        let symbol = self.peek(0);
        let span = self.span();
        let operator = match symbol {
            "=" => None,
            "+=" | "++" => Some(Arithmetic::Add),
            "-=" | "--" => Some(Arithmetic::Subtract),
            "*=" => Some(Arithmetic::Multiply),
            "/=" => Some(Arithmetic::Divide),
            "%=" => Some(Arithmetic::Remainder),
            _ => return Ok(StatementKind::Expr(target)),
        };
        self.advance();
        let value = match symbol {
            "++" | "--" => Expr {
                kind: Box::new(ExprKind::Literal(Value::Int(1))),
                span,
            },
            _ => self.expression()?,
        };
        Ok(StatementKind::Assign(Box::new(Assignment {
            target,
            operator,
            value,
        })))
    }

    fn condition(&mut self, keyword: &str) -> Parsed<Expr> {
        self.expect(keyword)?;
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        Ok(condition)
    }

    fn conditional_statement(&mut self) -> Parsed<StatementKind> {
        let mut arms = Vec::new();
        loop {
            arms.push((self.condition("if")?, self.body()?));
            if !self.eat("else") {
                return Ok(StatementKind::If {
                    arms,
                    otherwise: None,
                });
            }
            if self.peek(0) != "if" {
                return Ok(StatementKind::If {
                    arms,
                    otherwise: Some(Box::new(self.body()?)),
                });
            }
        }
    }

    fn while_loop(&mut self) -> Parsed<StatementKind> {
        let test = Some(self.condition("while")?);
        Ok(StatementKind::Loop(Box::new(Loop {
            start: None,
            test,
            test_first: true,
            step: None,
            body: self.body()?,
        })))
    }

    fn do_loop(&mut self) -> Parsed<StatementKind> {
        self.expect("do")?;
        let body = self.body()?;
        let test = Some(self.condition("while")?);
        self.semicolon()?;
        Ok(StatementKind::Loop(Box::new(Loop {
            start: None,
            test,
            test_first: false,
            step: None,
            body,
        })))
    }

    fn for_loop(&mut self) -> Parsed<StatementKind> {
        self.expect("for")?;
        self.expect("(")?;
        let start = (self.peek(0) != ";").then(|| self.simple()).transpose()?;
        self.expect(";")?;
        let test = (self.peek(0) != ";")
            .then(|| self.expression())
            .transpose()?;
        self.expect(";")?;
        let step = (self.peek(0) != ")").then(|| self.simple()).transpose()?;
        self.expect(")")?;
        Ok(StatementKind::Loop(Box::new(Loop {
            start,
            test,
            test_first: true,
            step,
            body: self.body()?,
        })))
    }

    fn foreach_loop(&mut self) -> Parsed<StatementKind> {
        self.expect("foreach")?;
        self.expect("(")?;
        let variable = Box::new(self.typed_name()?);
        self.expect("in")?;
        let list = self.expression()?;
        self.expect(")")?;
        Ok(StatementKind::Foreach {
            variable,
            list,
            body: Box::new(self.body()?),
        })
    }

    fn try_statement(&mut self) -> Parsed<StatementKind> {
        self.expect("try")?;
        let body = self.block()?;
        let mut catches = Vec::new();
        while self.eat("catch") {
            let mut ty = None;
            let mut name = None;
            if self.eat("(") {
                ty = Some(self.type_name()?);
                name = self.is_word(0).then(|| self.word()).transpose()?;
                self.expect(")")?;
            }
            catches.push(Catch {
                ty,
                name,
                body: self.block()?,
            });
        }
        let finally = self.eat("finally").then(|| self.block()).transpose()?;
        Ok(StatementKind::Try {
            body,
            catches,
            finally,
        })
    }
}
