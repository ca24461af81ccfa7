//! Source text to a tree. It knows nothing of names or types.
//!
//! Runs of operators, member accesses and `else if` arms are lists, so the depth of a tree is
//! bounded by the nesting limit however long the source is, and walking or dropping one cannot
//! overflow the stack.

mod expressions;
mod items;
mod lexer;
mod parser;
mod statements;

use crate::diagnostic::Span;
use crate::types::Arithmetic;
use crate::values::Value;
pub(crate) use parser::parse;

/// An identifier, or several joined by dots.
#[derive(Clone)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

pub(crate) enum Item {
    Include(Include),
    Reference {
        library: Name,
        alias: Option<Name>,
    },
    Import {
        library: Name,
        ty: Name,
        alias: Option<Name>,
    },
    Namespace(Name, Vec<Item>),
    Prototype(PrototypeDeclaration),
    Function(FunctionDeclaration),
    Statement(Statement),
}

pub(crate) struct Include {
    pub path: Name,
    pub recursive: bool,
}

pub(crate) struct Annotation {
    pub name: Name,
    pub arguments: Vec<Expr>,
}

pub(crate) struct PrototypeDeclaration {
    pub annotations: Vec<Annotation>,
    pub partial: bool,
    pub external: bool,
    pub name: Name,
    pub parents: Vec<Name>,
    pub members: Vec<Member>,
}

pub(crate) enum Member {
    Field(Variable),
    Setter(Name, Expr),
    Function(FunctionDeclaration),
    Prototype(PrototypeDeclaration),
}

pub(crate) struct FunctionDeclaration {
    pub annotations: Vec<Annotation>,
    pub name: Name,
    pub parameters: Vec<Variable>,
    pub returns: Name,
    pub body: Option<Vec<Statement>>,
}

/// The declaration of a local, a global, a parameter or a field.
pub(crate) struct Variable {
    pub constant: bool,
    pub external: bool,
    pub ty: Name,
    pub name: Name,
    pub value: Option<Expr>,
}

pub(crate) struct Statement {
    pub kind: StatementKind,
    /// Its first token.
    pub span: Span,
}

pub(crate) enum StatementKind {
    Block(Vec<Statement>),
    Variable(Box<Variable>),
    Expr(Expr),
    Assign(Box<Assignment>),
    Return(Option<Expr>),
    Throw(Expr),
    If {
        arms: Vec<(Expr, Statement)>,
        otherwise: Option<Box<Statement>>,
    },
    Loop(Box<Loop>),
    Foreach {
        variable: Box<Variable>,
        list: Expr,
        body: Box<Statement>,
    },
    Try {
        body: Vec<Statement>,
        catches: Vec<Catch>,
        finally: Option<Vec<Statement>>,
    },
    Break,
    Continue,
    /// Stands where a syntax error was reported.
    Broken,
}

pub(crate) struct Assignment {
    pub target: Expr,
    pub operator: Option<Arithmetic>,
    pub value: Expr,
}

/// A `while`, `do` or `for`.
pub(crate) struct Loop {
    pub start: Option<Statement>,
    pub test: Option<Expr>,
    pub test_first: bool,
    pub step: Option<Statement>,
    pub body: Statement,
}

pub(crate) struct Catch {
    pub ty: Option<Name>,
    pub name: Option<Name>,
    pub body: Vec<Statement>,
}

pub(crate) struct Expr {
    pub kind: Box<ExprKind>,
    pub span: Span,
}

pub(crate) enum ExprKind {
    /// Null, a boolean or a number.
    Literal(Value),
    Text(String),
    Interpolation(Vec<Expr>),
    Prototype(Name),
    This,
    Name(Name),
    Call(Name, Vec<Expr>),
    List(Vec<Expr>),
    New {
        ty: Name,
        arguments: Vec<Expr>,
        fields: Vec<(Name, Expr)>,
    },
    Initialized(Expr),
    Lambda(Name, Expr),
    Unary(Unary, Expr),
    /// Operators that apply from left to right. Those that bind tighter are inside the operands.
    Chain(Expr, Vec<Link>),
    Path(Expr, Vec<Step>),
    Conditional {
        arms: Vec<(Expr, Expr)>,
        otherwise: Expr,
    },
}

pub(crate) enum Link {
    Binary(Binary, Expr),
    Test(TypeTest, Name),
    Categorize(Name, Vec<Expr>),
}

pub(crate) enum Step {
    Member {
        name: Name,
        arguments: Option<Vec<Expr>>,
        optional: bool,
    },
    Index(Expr),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unary {
    Not,
    Minus,
    Plus,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binary {
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
    Coalesce,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TypeTest {
    Is,
    IsNot,
    As,
    Cast,
}
