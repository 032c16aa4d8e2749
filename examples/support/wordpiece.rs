//! The tokenizer of uncased BERT models.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// A word of more characters is unknown.
const LONGEST_WORD: usize = 100;

pub struct Vocabulary {
    ids: HashMap<String, i64>,
    start: i64,
    end: i64,
    unknown: i64,
}

impl Vocabulary {
    /// From a vocab.txt, which has one token a line.
    pub fn parse(text: &str) -> Result<Self, String> {
        let ids: HashMap<_, _> = text.lines().map(String::from).zip(0..).collect();
        let id = |token| ids.get(token).copied().ok_or(format!("it has no token {token}"));
        Ok(Self { start: id("[CLS]")?, end: id("[SEP]")?, unknown: id("[UNK]")?, ids })
    }

    /// The text's tokens, between the marks of its start and its end.
    pub fn encode(&self, text: &str) -> Vec<i64> {
        let mut tokens = vec![self.start];
        for word in normalized(text).split_whitespace() {
            tokens.extend(self.pieces(word).unwrap_or_else(|| vec![self.unknown]));
        }
        tokens.push(self.end);
        tokens
    }

    /// Takes the longest known piece from the word's front, until nothing is left.
    fn pieces(&self, mut word: &str) -> Option<Vec<i64>> {
        if word.chars().count() > LONGEST_WORD {
            return None;
        }
        let mut pieces = Vec::new();
        while !word.is_empty() {
            let mark = if pieces.is_empty() { "" } else { "##" };
            let known = |end| Some((end, *self.ids.get(&format!("{mark}{}", word.get(..end)?))?));
            let (end, id) = (1..=word.len()).rev().find_map(known)?;
            pieces.push(id);
            word = &word[end..];
        }
        Some(pieces)
    }
}

/// In lower case, with no accents, and with spaces around each punctuation mark and ideograph.
fn normalized(text: &str) -> String {
    let mut plain = String::new();
    for c in text.nfd().filter(|&c| !is_dropped(c)).flat_map(char::to_lowercase) {
        if stands_alone(c) { plain.extend([' ', c, ' ']) } else { plain.push(c) }
    }
    plain
}

fn is_dropped(c: char) -> bool {
    use GeneralCategory::{Control, Format, NonspacingMark, PrivateUse};
    let is_unseen = matches!(c.general_category(), Control | Format | NonspacingMark | PrivateUse);
    (is_unseen && !matches!(c, '\t' | '\n' | '\r')) || c == char::REPLACEMENT_CHARACTER
}

fn stands_alone(c: char) -> bool {
    let is_ideograph = matches!(
        u32::from(c),
        0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x2CEAF | 0x2F800..=0x2FA1F
    );
    is_ideograph
        || c.is_ascii_punctuation()
        || c.general_category_group() == GeneralCategoryGroup::Punctuation
}

#[cfg(test)]
mod tests {
    use super::Vocabulary;

    #[test]
    fn text_becomes_the_longest_pieces() {
        let tokens: Vec<_> = "[UNK] [CLS] [SEP] caf cafe ##e ##s $ — 日 本".split(' ').collect();
        let vocabulary = Vocabulary::parse(&tokens.join("\n")).unwrap();
        for (text, expected) in [
            ("", "[CLS] [SEP]"),
            ("CAFÉS\tca\u{200b}f", "[CLS] cafe ##s caf [SEP]"),
            ("$cafe—日本", "[CLS] $ cafe — 日 本 [SEP]"),
            ("cafex s", "[CLS] [UNK] [UNK] [SEP]"),
            (&format!("caf{}", "s".repeat(98)), "[CLS] [UNK] [SEP]"),
        ] {
            let found = vocabulary.encode(text).into_iter().map(|id| tokens[id as usize]);
            assert_eq!(Vec::from_iter(found).join(" "), expected);
        }
    }

    #[test]
    fn another_file_is_no_vocabulary() {
        assert_eq!(Vocabulary::parse("<html>").err().unwrap(), "it has no token [CLS]");
    }
}
