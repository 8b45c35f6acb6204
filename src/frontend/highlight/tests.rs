//! Tests of the syntax highlighter's tokenizer.

use super::{Highlighter, TokenClass};

/// Returns `code` with each non-plain token formatted as `«class text»`, where `class` is the first three letters of
/// the class name.
fn annotate_tokens(fence: &str, code: &str) -> String {
    let mut highlighter = Highlighter::for_fence(fence).unwrap();
    let mut lines = Vec::new();
    for line in code.split('\n') {
        let tokens = highlighter.tokenize_line(line).into_iter().map(|token| match token.class {
            TokenClass::Plain => token.text.to_owned(),
            class => format!("«{} {}»", &class.name()[..3], token.text),
        });
        lines.push(tokens.collect::<String>());
    }
    lines.join("\n")
}

#[test]
fn tokenizer_classifies_comments_strings_and_keywords() {
    let cases = [
        ("rust,ignore", "«key fn» f<'a>(x: &'a «nam str») { «str '\"'»; «con 1»..«con 2.5» } «com // it's»"),
        ("src/main.rs", "«str r#\"a \"»\n«str b\"#»; «com /* a»\n«com b */» x.type"),
        ("Python", "«key def» «fun f»(): «str \"\"\"a»\n«str # b\"\"\"» + f«str '{x}'» «com # c»"),
        ("ts", "«key const» a: «nam Map» = «str `x»\n«str y`», b = «str \"\\\"\"», c = «con null»"),
        ("go", "«key func» «fun f»() «nam error» { «key return» «con nil» }"),
        ("c++", "«key #include» <a.h>\n«nam int» x = «con 0xff»;"),
        ("bash", "«key if» a-if «nam ${b#c}» $# «str 'd\\'»; «key then» «com # e»"),
        ("sql", "«key SELECT» a «key from» b «com -- c»"),
        ("json", "{«nam \"a\"»: «str \"b\"», «nam \"c\"»: «con true»}"),
        ("yml", "- «nam runs-on»: it's http://a#b «com # c»"),
        ("Cargo.toml", "«nam a.b» = «str \"c\"»"),
        ("css", "a {\n  «nam font-size»: «con 2px»;"),
        ("html", "<«key a» «nam href»=«str \"b>\"»\n«nam c»>it's</«key a»> «com <!-- d -->»"),
        ("diff", "«nam @@ -1 +1 @@»\n«rem -a»\n«add +b»\n c"),
        ("Dockerfile", "«key FROM» a"),
    ];
    let annotation_pattern = regex::Regex::new("«... |»").unwrap();
    for (fence, expected) in cases {
        assert_eq!(annotate_tokens(fence, &annotation_pattern.replace_all(expected, "")), expected);
    }
}

#[test]
fn plain_text_fence_has_no_highlighter() {
    assert!(["", "text", "a.txt"].into_iter().all(|fence| Highlighter::for_fence(fence).is_none()));
}

#[test]
fn tokens_concatenate_to_input_line() {
    let fragments: Vec<_> =
        "\" ' ` \\ /* */ // # -- <!-- --> < > $ ${ } r#\" \"\"\" [[ 1 . : = é 字 if A \t".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(1);
    for fence in "rs py js go c php lua hs sh make sql css json yaml toml html diff".split(' ') {
        let mut highlighter = Highlighter::for_fence(fence).unwrap();
        for _ in 0..1000 {
            let line: String = (0..random.usize(..10)).map(|_| fragments[random.usize(..fragments.len())]).collect();
            assert_eq!(highlighter.tokenize_line(&line).iter().map(|token| token.text).collect::<String>(), line);
        }
    }
}
