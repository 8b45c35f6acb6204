//! Separates reasoning from answer text. Servers without a reasoning parser send the reasoning between `<think>` tags,
//! before the answer.

const OPENING_TAG: &str = "<think>";
const CLOSING_TAG: &str = "</think>";

/// Splits streamed text into reasoning and answer. A tag may span chunks.
#[derive(Default)]
pub(super) struct ThinkTagParser {
    state: ParserState,
    /// Buffered text that may be the prefix of a tag.
    pending: String,
}

/// The section of the text that is being parsed.
#[derive(Default, PartialEq)]
enum ParserState {
    #[default]
    Start,
    Reasoning,
    /// The blank lines between the closing tag and the answer.
    Separator,
    Answer,
}

/// The reasoning and answer text in one chunk.
#[derive(Debug, Default, PartialEq)]
pub(super) struct SplitText {
    pub reasoning: String,
    pub answer: String,
}

impl ThinkTagParser {
    /// Returns whether the answer has started, after which all text is answer text.
    pub fn is_in_answer(&self) -> bool {
        self.state == ParserState::Answer
    }

    pub fn split_chunk(&mut self, chunk: &str) -> SplitText {
        let mut split = SplitText::default();
        self.pending.push_str(chunk);
        if self.state == ParserState::Start {
            let start = self.pending.trim_start();
            if let Some(rest) = start.strip_prefix(OPENING_TAG) {
                self.pending = rest.into();
                self.state = ParserState::Reasoning;
            } else if !OPENING_TAG.starts_with(start) || self.pending.len() > 100 {
                self.state = ParserState::Answer;
            }
        }
        if self.state == ParserState::Reasoning {
            if let Some((reasoning, rest)) = self.pending.split_once(CLOSING_TAG) {
                split.reasoning = reasoning.into();
                self.pending = rest.into();
                self.state = ParserState::Separator;
            } else {
                let tag_start =
                    self.pending.rfind('<').filter(|offset| CLOSING_TAG.starts_with(&self.pending[*offset..]));
                split.reasoning = self.pending.drain(..tag_start.unwrap_or(self.pending.len())).collect();
            }
        }
        if self.state == ParserState::Separator {
            self.pending = self.pending.trim_start().into();
            if !self.pending.is_empty() {
                self.state = ParserState::Answer;
            }
        }
        if self.state == ParserState::Answer {
            split.answer = std::mem::take(&mut self.pending);
        }
        split
    }

    /// Returns the buffered text at the end of the stream.
    pub fn flush(&mut self) -> SplitText {
        let pending = std::mem::take(&mut self.pending);
        match self.state {
            ParserState::Reasoning => SplitText { reasoning: pending, ..SplitText::default() },
            _ => SplitText { answer: pending, ..SplitText::default() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ThinkTagParser;

    #[test]
    fn output_is_independent_of_chunk_boundaries() {
        let cases = [
            ("\n<think>a < b, é</think>\n\nYes <think>", "a < b, é", "Yes <think>"),
            ("<think>never closed </th", "never closed </th", ""),
            (" <thin air", "", " <thin air"),
            ("<th", "", "<th"),
            ("Use <think>x</think>", "", "Use <think>x</think>"),
        ];
        for (text, reasoning, answer) in cases {
            for (split_offset, _) in text.char_indices() {
                let mut parser = ThinkTagParser::default();
                let parts = [
                    parser.split_chunk(&text[..split_offset]),
                    parser.split_chunk(&text[split_offset..]),
                    parser.flush(),
                ];
                assert_eq!(parts.iter().map(|part| part.reasoning.as_str()).collect::<String>(), reasoning);
                assert_eq!(parts.iter().map(|part| part.answer.as_str()).collect::<String>(), answer);
            }
        }
    }
}
