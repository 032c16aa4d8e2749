//! The tokens of the text form, and the quoting of names and strings.

use std::fmt::{self, Write};

use logos::Logos;

use super::error::{Fault, Parsed, Span};
use crate::DType;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n]+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[A-Za-z_][A-Za-z0-9_.]*")]
    Word,
    #[regex(r"`([^`\\\n]|\\[^\n])*`")]
    QuotedName,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    String,
    #[regex(r"[0-9]+", priority = 3)]
    Integer,
    #[regex(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?", priority = 2)]
    Float,
    #[regex(r"0x[0-9a-fA-F]+")]
    Bits,
    #[regex(r"[-+*/%&|^!<>=(){}\[\],:?@]|->|[-+*/<>=!]=|\*\*|\.\.\.")]
    Symbol,
    End,
}

const MAX_TOKENS: usize = 1 << 22;
/// Later words, such as `for`, are told by what follows them, so programs may still use them as names.
const KEYWORDS: [&str; 3] = ["while", "if", "else"];

/// Whether a word can name a value only in backticks.
pub(super) fn is_reserved(word: &str) -> bool {
    ["true", "false", "nan", "inf", "_"].contains(&word)
        || KEYWORDS.contains(&word)
        || DType::from_name(word).is_some()
}

/// The tokens of `source` from `start` on, the last of which is [`Token::End`]. `count` has those of
/// all the program's files.
pub(super) fn tokenize(
    source: &str,
    start: usize,
    count: &mut usize,
) -> Parsed<Vec<(Token, Span)>> {
    let lexer_at = |start| {
        let mut lexer = Token::lexer(source);
        lexer.bump(start);
        lexer
    };
    let (mut tokens, mut lexer, mut awaits_range) = (Vec::new(), lexer_at(start), false);
    while let Some(mut token) = lexer.next() {
        let mut span = Span { start: lexer.span().start, end: lexer.span().end };
        if awaits_range && let Some(cut) = cut_at_range(source, span) {
            (token, span, lexer) = (Ok(cut.0), cut.1, lexer_at(cut.1.end));
        }
        let token = token.map_err(|()| unexpected(source, span.start))?;
        // `%1` is one name.
        *count += usize::from(token != Token::Integer || !source[..span.start].ends_with('%'));
        if *count > MAX_TOKENS {
            let advice = "keep large constants in a file of weights";
            return Err(span.fault(format!("a program has at most {MAX_TOKENS} tokens; {advice}")));
        }
        awaits_range = match (span.text(source), tokens.as_slice()) {
            ("in", [.., (_, keyword), _]) if Span::text(*keyword, source) == "for" => true,
            (text, _) => awaits_range && !matches!(text, ".." | "{"),
        };
        tokens.push((token, span));
    }
    let end = tokens.last().map_or(start, |(_, span)| span.end);
    tokens.push((Token::End, Span { start: end, end }));
    Ok(tokens)
}

/// The `..` that starts in this token, or what comes before it. Outside the head of a `for`, `a..b`
/// is a name and `0.` is a number.
fn cut_at_range(source: &str, Span { start, end }: Span) -> Option<(Token, Span)> {
    let reach = &source.as_bytes()[start..source.len().min(end + 1)];
    match reach.windows(2).position(|pair| pair == b"..")? {
        0 => Some((Token::Symbol, Span { start, end: start + 2 })),
        length => {
            let span = Span { start, end: start + length };
            Some((Token::lexer(span.text(source)).next()?.ok()?, span))
        }
    }
}

fn unexpected(source: &str, start: usize) -> Fault {
    let first = source[start..].chars().next().unwrap_or_default();
    Span { start, end: start + first.len_utf8() }.fault(match first {
        '"' | '`' => format!("this {first} is not closed on its line"),
        _ if first.is_alphabetic() => format!("a name with {first:?} in it goes in backticks"),
        _ => format!("unexpected character {first:?}"),
    })
}

/// The contents of a string or a quoted name.
pub(super) fn unquote(quoted: &str, span: Span) -> Parsed<String> {
    let (mut text, mut rest) = (String::new(), &quoted[1..quoted.len() - 1]);
    while let Some((plain, escape)) = rest.split_once('\\') {
        let (character, after) = unescape(escape)
            .ok_or_else(|| span.fault(r#"unknown escape; there are \\, \", \` and \u{HEX}"#))?;
        text.push_str(plain);
        text.push(character);
        rest = after;
    }
    Ok(text + rest)
}

fn unescape(escape: &str) -> Option<(char, &str)> {
    if let Some(after) = escape.strip_prefix(['\\', '"', '`']) {
        return Some((escape.chars().next()?, after));
    }
    let (digits, after) = escape.strip_prefix("u{")?.split_once('}')?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, after))
}

/// Text between two of the given quotes.
pub(super) struct Quoted<'a>(pub char, pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(quote, text) = *self;
        f.write_char(quote)?;
        for c in text.chars() {
            match c {
                _ if c == quote || c == '\\' => write!(f, "\\{c}")?,
                _ if steers_terminals(c) => write!(f, "{}", c.escape_unicode())?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char(quote)
    }
}

/// Control characters, and the marks that reverse the text after them.
pub fn steers_terminals(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that is safe to show, with the text form's escape for whatever [`steers_terminals`].
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminals(c) { line.extend(c.escape_unicode()) } else { line.push(c) }
    }
    line
}

/// A name as it is written: in backticks, unless it is a plain word.
pub(super) fn spell(name: &str) -> String {
    let mut lexer = Token::lexer(name);
    let is_word = lexer.next() == Some(Ok(Token::Word)) && lexer.slice() == name;
    if is_word && !is_reserved(name) { name.into() } else { Quoted('`', name).to_string() }
}
