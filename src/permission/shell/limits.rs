//! Rejects input that the parser interprets differently from bash, or that causes exponential parse time or a panic.
//! The permission engine treats such a command line as unknown.

use brush_parser::Token;

/// The kernel's limit on the length of one `execve` argument, in bytes.
const MAX_LINE_BYTES: usize = 128 << 10;
/// The maximum number of expansions, because the tokenizer recurses once per open expansion.
const MAX_EXPANSIONS: usize = 128;
/// The maximum nesting depth. The parser backtracks, so each nesting level multiplies the parse time.
pub const MAX_NESTING: usize = 8;
const MAX_TEST_OPERATORS: usize = 32;
const EXPANSION_OPENERS: [&str; 3] = ["$(", "${", "$["];

pub fn can_tokenize(line: &str) -> bool {
    let joined = line.replace("\\\n", "");
    let expansions: usize = EXPANSION_OPENERS.iter().map(|opener| joined.matches(opener).count()).sum();
    line.len() <= MAX_LINE_BYTES
        && expansions <= MAX_EXPANSIONS
        && !line.contains('\0')
        && !has_unsupported_here_document(&joined)
}

/// Returns whether `text` has a here-document that the tokenizer mishandles: an empty tag causes an infinite loop, and
/// an expansion that opens or closes between a tag and the end of that line corrupts the tokenizer's position.
fn has_unsupported_here_document(text: &str) -> bool {
    let first_opener = EXPANSION_OPENERS.iter().filter_map(|opener| text.find(opener)).min();
    let mut line_start = 0;
    for line in text.split_inclusive('\n') {
        let tags = line.match_indices("<<").filter(|(offset, _)| !line[offset + 2..].starts_with('<'));
        for (tag_index, (offset, _)) in tags.enumerate() {
            let rest = line[offset + 2..].trim_start_matches('-').trim_start_matches([' ', '\t']);
            if rest.starts_with("''") || rest.starts_with("\"\"") || tag_index > MAX_EXPANSIONS {
                return true;
            }
            let Some(first_opener) = first_opener else { continue };
            let may_close = first_opener < line_start + offset && rest.contains([')', '}', ']']);
            let may_continue = rest.contains('`') || shlex::split(rest).is_none();
            if may_close || may_continue || EXPANSION_OPENERS.iter().any(|opener| rest.contains(opener)) {
                return true;
            }
        }
        line_start += line.len();
    }
    false
}

pub fn can_parse(tokens: &[Token]) -> bool {
    for (index, token) in tokens.iter().enumerate() {
        let text = token.to_str();
        let is_here_document_body =
            index >= 2 && matches!(&tokens[index - 2], Token::Operator(text, _) if text.starts_with("<<"));
        // The tokenizer incorrectly parses the following sequences as the start of `$'…'`.
        if !is_here_document_body && (text.contains("\\$'") || text.contains("$$'")) {
            return false;
        }
        if is_overflowing_number(text) && tokens.get(index + 1).is_some_and(is_redirection) {
            return false;
        }
    }
    // Inside `[[ … ]]`, each counted operator adds a recursion level without brackets.
    let count_tokens = |expected: &[&str]| tokens.iter().filter(|token| expected.contains(&token.to_str())).count();
    estimate_nesting_depth(tokens) <= MAX_NESTING
        && (count_tokens(&["[["]) == 0 || count_tokens(&["!", "&&", "||"]) <= MAX_TEST_OPERATORS)
}

/// Returns an upper bound on the nesting depth: a keyword in argument position may open a level but never closes one.
fn estimate_nesting_depth(tokens: &[Token]) -> usize {
    let mut closers = Vec::new();
    let mut max_depth = 0;
    let mut may_be_keyword = true;
    for token in tokens {
        let text = token.to_str();
        let closes = closers.last() == Some(&text) && (may_be_keyword || text == ")" || text == "]]");
        match text {
            _ if closes => closers.truncate(closers.len() - 1),
            "(" => closers.push(")"),
            "{" => closers.push("}"),
            "[[" => closers.push("]]"),
            "if" => closers.push("fi"),
            "case" => closers.push("esac"),
            "for" | "while" | "until" => closers.push("done"),
            "coproc" => closers.push("never"),
            _ => {}
        }
        may_be_keyword = closes || (matches!(token, Token::Operator(..)) && !is_redirection(token));
        max_depth = max_depth.max(closers.len());
    }
    max_depth
}

fn is_overflowing_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<i32>().is_err()
}

fn is_redirection(token: &Token) -> bool {
    matches!(token, Token::Operator(text, _) if text.starts_with(['<', '>']))
}

/// Checks the bracket depth of `word` against `MAX_NESTING`. Brackets outside expansions are literal and do not count.
pub fn can_parse_word(word: &str) -> bool {
    let mut depth = 0_usize;
    let mut previous = 0;
    for byte in word.bytes() {
        match byte {
            b'(' | b'{' | b'[' if depth > 0 || previous == b'$' => depth += 1,
            b')' | b'}' | b']' if previous != b'\\' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_NESTING {
            return false;
        }
        previous = byte;
    }
    true
}

/// Returns whether bash may end the here-document `body` before the parser does: inside a substitution, `tag` followed
/// by `)` is also a terminator.
pub fn may_here_document_end_early(body: &str, tag: &str) -> bool {
    body.lines().any(|line| {
        let rest = line.trim_start_matches('\t').strip_prefix(tag);
        rest.is_some_and(|rest| rest.contains([')', '`']))
    })
}
