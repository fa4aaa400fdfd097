//! JSON, with the trailing commas that CloudFormation takes. Tokens go straight to the builder, so its limits apply before memory is spent.

use jsonc_parser::tokens::Token;
use jsonc_parser::{Scanner, ScannerOptions};

use super::builder::{BuildResult, Builder, NodePrefix};
use super::tree::Data;
use crate::diagnostic::{Diagnostic, Kind, Span};

const STRICT: ScannerOptions = ScannerOptions {
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn read(text: &str, offset: usize, builder: &mut Builder) -> BuildResult {
    let span = Span { start: offset, end: offset };
    let mut reader = JsonReader { scanner: Scanner::new(text, &STRICT), token: None, span, offset, builder };
    reader.advance()?;
    reader.value()?;
    if reader.token.is_some() { Err(reader.expected("the end of the text")) } else { Ok(()) }
}

struct JsonReader<'a> {
    scanner: Scanner<'a>,
    token: Option<Token<'a>>,
    /// Of the current token, or of the last one at the end of the text.
    span: Span,
    offset: usize,
    builder: &'a mut Builder,
}

fn malformed(cause: impl std::fmt::Display, span: Span) -> Box<Diagnostic> {
    Diagnostic::error(format!("invalid JSON: {cause}")).of(Kind::MalformedJson).at(span).into()
}

impl JsonReader<'_> {
    fn advance(&mut self) -> BuildResult {
        let span = |start, end| Span { start: self.offset + start, end: self.offset + end };
        self.token = self.scanner.scan().map_err(|error| {
            malformed(error.kind().to_string().to_lowercase(), span(error.range().start, error.range().end))
        })?;
        if self.token.is_some() {
            self.span = span(self.scanner.token_start(), self.scanner.token_end());
        }
        Ok(())
    }

    fn expected(&self, what: &str) -> Box<Diagnostic> {
        match self.token {
            None => malformed(format_args!("expected {what}, but the text ends"), self.span),
            Some(Token::CommentLine(_) | Token::CommentBlock(_)) => {
                malformed("comments are not allowed", self.span)
            }
            Some(_) => malformed(format_args!("expected {what}"), self.span),
        }
    }

    fn value(&mut self) -> BuildResult {
        let data = match &self.token {
            Some(Token::OpenBrace) => return self.collection(true),
            Some(Token::OpenBracket) => return self.collection(false),
            Some(Token::String(text)) => Data::text(text.clone()),
            Some(token @ (Token::Number(_) | Token::Boolean(_) | Token::Null)) => {
                Data::unquoted(token.as_str())
            }
            _ => return Err(self.expected("a value")),
        };
        let (span, is_zero) = (self.span, self.token == Some(Token::Number("0")));
        self.builder.scalar(data, span, NodePrefix::default())?;
        self.advance()?;
        if is_zero && matches!(self.token, Some(Token::Number(_))) && self.span.start == span.end {
            return Err(malformed("a number cannot have a leading zero; put it in quotes", span));
        }
        Ok(())
    }

    fn collection(&mut self, is_map: bool) -> BuildResult {
        let closer = Some(if is_map { Token::CloseBrace } else { Token::CloseBracket });
        self.builder.open(is_map, self.span, NodePrefix::default())?;
        self.advance()?;
        while self.token != closer {
            if is_map {
                self.key()?;
            }
            self.value()?;
            if self.token == Some(Token::Comma) {
                self.advance()?;
            } else if self.token != closer {
                return Err(self.expected(if is_map { "`,` or `}`" } else { "`,` or `]`" }));
            }
        }
        self.builder.close(Some(self.span.end))?;
        self.advance()
    }

    fn key(&mut self) -> BuildResult {
        if !matches!(self.token, Some(Token::String(_))) {
            return Err(self.expected("a key in double quotes"));
        }
        self.value()?;
        if self.token != Some(Token::Colon) {
            return Err(self.expected("`:`"));
        }
        self.advance()
    }
}
