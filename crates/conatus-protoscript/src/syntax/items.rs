//! Parses what a file and a prototype declare.

use super::lexer::Kind;
use super::parser::{Parsed, Parser, Reported};
use super::{
    Annotation, Expr, FunctionDeclaration, Include, Item, Member, Name, PrototypeDeclaration,
    Variable,
};
use crate::limits::MAX_PARAMETERS;

const MODIFIERS: [&str; 9] = [
    "public",
    "private",
    "protected",
    "internal",
    "static",
    "virtual",
    "override",
    "abstract",
    "readonly",
];

impl Parser<'_> {
    pub(super) fn file(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        while !self.at_end() {
            if !self.eat(";") {
                items.extend(self.declaration(Self::file_item));
            }
        }
        items
    }

    fn declaration<T>(&mut self, parse: fn(&mut Self) -> Parsed<T>) -> Option<T> {
        let parsed = self.recovering(parse);
        self.report.incomplete |= parsed.is_none();
        parsed
    }

    /// Declarations up to and including a `}`.
    fn declarations<T>(&mut self, parse: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("{")?;
        self.nested(|parser| {
            let mut all = Vec::new();
            while parser.peek(0) != "}" && !parser.at_end() {
                if !parser.eat(";") {
                    all.extend(parser.declaration(parse));
                }
            }
            parser.report.incomplete |= parser.expect("}").is_err();
            Ok(all)
        })
    }

    fn file_item(&mut self) -> Parsed<Item> {
        let takes_operand = matches!(self.token(1).kind, Kind::Word | Kind::Text(_));
        let item = if takes_operand && self.eat("include") {
            let recursive = self.eat("recursive");
            self.eat("lazy");
            Item::Include(Include {
                path: self.name_or_text()?,
                recursive,
            })
        } else if takes_operand && self.eat("reference") {
            Item::Reference {
                library: self.name_or_text()?,
                alias: self.alias()?,
            }
        } else if takes_operand && self.eat("import") {
            Item::Import {
                library: self.name()?,
                ty: self.name()?,
                alias: self.alias()?,
            }
        } else {
            return self.item();
        };
        self.semicolon()?;
        Ok(item)
    }

    fn alias(&mut self) -> Parsed<Option<Name>> {
        let length = self.name_length(0);
        (length > 0 && self.peek(length) == ";")
            .then(|| self.name())
            .transpose()
    }

    fn name_or_text(&mut self) -> Parsed<Name> {
        let Kind::Text(text) = self.token(0).kind.clone() else {
            return self.name();
        };
        let span = self.span();
        self.advance();
        Ok(Name { text, span })
    }

    fn item(&mut self) -> Parsed<Item> {
        if self.is_word(1) && self.eat("namespace") {
            return Ok(Item::Namespace(
                self.name()?,
                self.declarations(Self::item)?,
            ));
        }
        let annotations = self.annotations()?;
        self.modifiers()?;
        if self.at_prototype() {
            self.prototype(annotations).map(Item::Prototype)
        } else if self.at_function() {
            self.function(annotations).map(Item::Function)
        } else if annotations.is_empty() {
            self.statement().map(Item::Statement)
        } else {
            self.expected("a prototype or function after the annotation")
        }
    }

    pub(super) fn at_prototype(&self) -> bool {
        let at = usize::from(matches!(self.peek(0), "partial" | "extern"));
        self.peek(at) == "prototype" && self.is_word(at + 1)
    }

    pub(super) fn at_function(&self) -> bool {
        self.peek(0) == "function" && self.is_word(1)
    }

    fn modifiers(&mut self) -> Parsed<()> {
        while MODIFIERS.contains(&self.peek(0)) && self.is_word(1) {
            self.advance();
        }
        self.refuse_foreign_keyword()
    }

    fn annotations(&mut self) -> Parsed<Vec<Annotation>> {
        let mut annotations = Vec::new();
        while self.eat("[") {
            annotations.push(Annotation {
                name: self.name()?,
                arguments: self.arguments()?.unwrap_or_default(),
            });
            self.expect("]")?;
        }
        Ok(annotations)
    }

    fn prototype(&mut self, annotations: Vec<Annotation>) -> Parsed<PrototypeDeclaration> {
        let partial = self.eat("partial");
        let external = self.eat("extern");
        self.expect("prototype")?;
        let name = self.type_name()?;
        let mut parents = Vec::new();
        if self.eat(":") || self.eat("extends") {
            parents.push(self.type_name()?);
            while self.eat(",") {
                parents.push(self.type_name()?);
            }
        }
        let members = if self.peek(0) == "{" {
            self.declarations(Self::members)?
                .into_iter()
                .flatten()
                .collect()
        } else {
            self.semicolon()?;
            Vec::new()
        };
        Ok(PrototypeDeclaration {
            annotations,
            partial,
            external,
            name,
            parents,
            members,
        })
    }

    /// One member, or all those of an `init` block.
    fn members(&mut self) -> Parsed<Vec<Member>> {
        if self.peek(1) == "{" && self.eat("init") {
            return self.declarations(Self::setter);
        }
        if self.peek(1) == "=" {
            return Ok(vec![self.setter()?]);
        }
        let annotations = self.annotations()?;
        self.modifiers()?;
        let member = if self.at_prototype() {
            Member::Prototype(self.prototype(annotations)?)
        } else if self.at_function() {
            Member::Function(self.function(annotations)?)
        } else {
            self.field_or_method(annotations)?
        };
        Ok(vec![member])
    }

    fn setter(&mut self) -> Parsed<Member> {
        let (name, value) = self.field_value()?;
        self.semicolon()?;
        Ok(Member::Setter(name, value))
    }

    pub(super) fn field_value(&mut self) -> Parsed<(Name, Expr)> {
        let name = self.word()?;
        self.expect("=")?;
        Ok((name, self.expression()?))
    }

    fn field_or_method(&mut self, annotations: Vec<Annotation>) -> Parsed<Member> {
        let mut field = self.typed_name()?;
        if self.eat("(") {
            let parameters = self.separated(")", Self::parameter)?;
            return self
                .function_body(annotations, field.name, parameters, field.ty)
                .map(Member::Function);
        }
        if let Some(annotation) = annotations.first() {
            let help = "annotate the prototype, and pass the field's name as an argument";
            self.report.advise(
                annotation.name.span,
                "annotations on fields are not supported",
                Some(help),
            );
        }
        field.value = self.eat("=").then(|| self.expression()).transpose()?;
        self.semicolon()?;
        Ok(Member::Field(field))
    }

    fn function(&mut self, annotations: Vec<Annotation>) -> Parsed<FunctionDeclaration> {
        self.expect("function")?;
        self.modifiers()?;
        let name = self.type_name()?;
        if name.text.contains('.') {
            self.report
                .error(name.span, "a function's name cannot contain a dot");
        }
        self.expect("(")?;
        let parameters = self.separated(")", Self::parameter)?;
        if !self.eat(":") {
            return self.expected("`:` and the return type");
        }
        let returns = self.type_name()?;
        self.function_body(annotations, name, parameters, returns)
    }

    fn function_body(
        &mut self,
        annotations: Vec<Annotation>,
        name: Name,
        parameters: Vec<Variable>,
        returns: Name,
    ) -> Parsed<FunctionDeclaration> {
        if parameters.len() > MAX_PARAMETERS {
            self.report.error(
                name.span,
                format!("a function can have at most {MAX_PARAMETERS} parameters"),
            );
            return Err(Reported);
        }
        let body = if self.eat(";") {
            None
        } else {
            Some(self.block()?)
        };
        Ok(FunctionDeclaration {
            annotations,
            name,
            parameters,
            returns,
            body,
        })
    }

    fn parameter(&mut self) -> Parsed<Variable> {
        let parameter = self.typed_name()?;
        if self.peek(0) == "=" {
            return self.unsupported(
                "default parameter values",
                "pass every argument, or write a second function",
            );
        }
        Ok(parameter)
    }

    pub(super) fn typed_name(&mut self) -> Parsed<Variable> {
        Ok(Variable {
            constant: false,
            external: false,
            ty: self.type_name()?,
            name: self.word()?,
            value: None,
        })
    }
}
