//! Tests the Markdown renderer with input split into stream chunks.

use super::{ColorMode, ScrollbackWriter, Transcript, measure_width};
use crate::context::{Event, TurnResult};

/// Simulates a slow stream by rendering after each element of `chunks`, and returns the accumulated output.
fn render_chunks<'a>(chunks: impl IntoIterator<Item = &'a str>, width: usize, colors: ColorMode) -> String {
    let mut transcript = Transcript::new(colors);
    let mut writer = ScrollbackWriter::new(width, colors);
    let mut output = String::new();
    let texts = chunks.into_iter().map(|chunk| Event::Text { content: chunk.into() });
    for event in texts.chain([Event::Final(TurnResult::default())]) {
        transcript.add_event(event);
        transcript.flush_words();
        writer.write_pending_ops(&mut transcript, &mut output);
    }
    output
}

fn strip_styles(styled_text: &str) -> String {
    let mut parts = styled_text.split('\x1b');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + part.split_once('m').unwrap().1)
}

fn split_characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

#[test]
fn code_like_text_is_rendered_literally() {
    let literal_lines = [
        "2*3*4 and 2 * 3 * 4 and a**b**c",
        "*.rs and *.py, src/**/*.rs and **/*.md or **/*.txt",
        "__init__ and snake_case_name and _private",
        r"C:\Users\.cache and \(x\) and \d+\.\d+",
        "Vec<String> & <div class=\"a\"> &amp; &#65;",
        "items[0](x) and [1] and [^note] and ~/a and ~/b",
        "an `unclosed tick, **an unclosed star and [a bracket",
        "#include <stdio.h>",
        ">= 3",
        "f(*args, **kwargs) is in src/*/x/*.rs",
    ];
    for line in literal_lines {
        assert_eq!(strip_styles(&render_chunks(split_characters(line), 200, ColorMode::Color)), format!("{line}\n"));
    }
}

#[test]
fn markup_renders_identically_at_any_chunk_boundary() {
    let cases = [
        ("**a** *b* _c_ ~~d~~ `e*f*`", "a b c d e*f*"),
        ("***both*** and **a `b` c**.", "both and a b c."),
        (
            "[text](http://a/b \"title\") <http://c> [http://d](http://d)",
            "text (http://a/b \"title\") http://c http://d",
        ),
        (r"\*not\* and a\_b", "*not* and a_b"),
        ("**日本語**です", "日本語です"),
        ("1. a\n   ```\n   **b**\n     c\n   ```\n   - d", "1. a\n```\n**b**\n  c\n```\n   • d"),
        ("````md\n```\n# a\n```\n````\n# b", "````md\n```\n# a\n```\n````\nb"),
        ("> a\n> ```c\n> int *a, b*;\n>\n>   _c_\n> ```\n> *d*", "│ a\n```c\nint *a, b*;\n\n  _c_\n```\n│ d"),
        ("> ```\n> *a*\n*b*", "```\n*a*\nb"),
        ("> a\n> - b\r\n\n\n\nc", "│ a\n│ • b\n\nc"),
        ("| a | b |\n|-|-|\n| `x|y` | 2 | extra |", "a    b\n───  ───  ─────\nx|y  2    extra"),
        ("| not | a table |", "| not | a table |"),
    ];
    for (source, expected) in cases {
        assert_eq!(strip_styles(&render_chunks([source], 200, ColorMode::Color)), format!("{expected}\n"));
        for split_index in (1..source.len()).filter(|split_index| source.is_char_boundary(*split_index)) {
            let chunks = <[&str; 2]>::from(source.split_at(split_index));
            assert_eq!(
                strip_styles(&render_chunks(chunks, 200, ColorMode::Color)),
                format!("{expected}\n"),
                "{chunks:?}"
            );
        }
    }
}

#[test]
fn random_markdown_preserves_letter_counts() {
    const TOKENS: &[&str] = &[
        "*",
        "**",
        "_",
        "`",
        "```",
        "~~",
        "[",
        "](",
        ")",
        "![",
        "<",
        ">",
        "|",
        "\n",
        "\n\n",
        "\r",
        " ",
        " ",
        "    ",
        "\t",
        "- ",
        "1. ",
        "# ",
        "\\",
        "&",
        "\n|-|-|\n",
        "\n| ",
        "word",
        "a",
        "日本",
        "é",
        "👩‍👩‍👧",
        "http://x",
        "\x1b",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..4000 {
        let tokens: Vec<_> = (0..rng.usize(1..30)).map(|_| TOKENS[rng.usize(..TOKENS.len())]).collect();
        let (source, width) = (tokens.concat(), rng.usize(1..50));
        let output = strip_styles(&render_chunks(tokens, width, ColorMode::Color));
        let count = |text: &str, letter| text.matches(letter).count();
        // A table rendered as labelled rows repeats its header, and a link whose text equals its URL is printed once.
        for letter in ['w', 'a', '日', 'é'].into_iter().filter(|_| !source.contains("](")) {
            let (source_count, output_count) = (count(&source, letter), count(&output, letter));
            assert!(
                output_count == source_count || (output_count > source_count && source.contains("|-|")),
                "{source:?} at {width} became {output:?}"
            );
        }
    }
}

#[test]
fn prose_and_tables_fit_terminal_width() {
    let source = "A sentence, 日本語の文章がここに続きます。 and more words\n\n- an item of several words\n\n\
                  | Name | Meaning |\n|-|-|\n| 日本語の名前 | a cell of several words that must wrap |";
    for width in 12..60 {
        let output = strip_styles(&render_chunks(split_characters(source), width, ColorMode::Color));
        assert!(output.contains("wrap"), "at {width}:\n{output}");
        assert!(output.lines().all(|row| measure_width(row) <= width), "at {width}:\n{output}");
    }
}
