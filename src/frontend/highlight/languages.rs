//! The lexical rules of each language. To add a language, add an entry to [`LANGUAGES`].

/// The lexical rules of one language. Word lists are space-separated strings, which are smaller in the binary than
/// slices.
pub struct Language {
    /// Code fence names and file extensions.
    names: &'static str,
    keywords: &'static str,
    /// Built-in type names. If non-empty, capitalized identifiers such as `HashMap` are also classified as types.
    types: &'static str,
    ignores_case: bool,
    pub syntax: Syntax,
    pub line_comments: &'static [&'static str],
    pub block_comment: Option<(&'static str, &'static str)>,
    /// String syntaxes in match order: a delimiter must precede any shorter delimiter that is a prefix of it.
    pub quotes: &'static [StringSyntax],
    pub keys: KeySyntax,
    /// Punctuation characters allowed inside an identifier.
    pub identifier_punctuation: &'static str,
    pub has_dollar_variables: bool,
    pub has_directives: bool,
}

/// Selects the scanner's tokenization mode.
#[derive(Clone, Copy)]
pub enum Syntax {
    Code,
    Markup,
    Diff,
}

/// How keys are recognized in a data format.
#[derive(Clone, Copy)]
pub enum KeySyntax {
    None,
    BeforeAnyColon,
    /// A key is the first token of a line and is followed by the given separator character.
    FirstBefore(char),
}

/// The delimiters and rules of one kind of string literal.
pub struct StringSyntax {
    pub start: &'static str,
    pub end: &'static str,
    pub has_escapes: bool,
    pub is_multiline: bool,
    pub is_char_literal: bool,
}

impl Language {
    pub fn has_name(&self, name: &str) -> bool {
        self.names.split(' ').any(|alias| alias.eq_ignore_ascii_case(name))
    }

    pub fn has_keyword(&self, word: &str) -> bool {
        if self.ignores_case {
            return contains_word(&word.to_ascii_lowercase(), self.keywords);
        }
        contains_word(word, self.keywords)
    }

    pub fn has_type(&self, word: &str) -> bool {
        let is_capitalised = word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
        !self.types.is_empty() && (is_capitalised || contains_word(word, self.types))
    }
}

fn contains_word(word: &str, list: &str) -> bool {
    // The substring check rejects most words, and is much faster than splitting `list`.
    list.contains(word) && list.split(' ').any(|listed| listed == word)
}

const fn define_string_syntax(delimiter: &'static str) -> StringSyntax {
    StringSyntax { start: delimiter, end: delimiter, has_escapes: true, is_multiline: false, is_char_literal: false }
}

const fn define_multiline_string_syntax(delimiter: &'static str) -> StringSyntax {
    StringSyntax { is_multiline: true, ..define_string_syntax(delimiter) }
}

const fn define_raw_string_syntax(start: &'static str, end: &'static str) -> StringSyntax {
    StringSyntax { end, has_escapes: false, ..define_multiline_string_syntax(start) }
}

const DOUBLE: StringSyntax = define_string_syntax("\"");
const SINGLE: StringSyntax = define_string_syntax("'");
const RAW_SINGLE: StringSyntax = StringSyntax { has_escapes: false, ..SINGLE };
const CHARACTER: StringSyntax = StringSyntax { is_char_literal: true, ..SINGLE };
const TRIPLE: StringSyntax = define_multiline_string_syntax("\"\"\"");

const BASE_LANGUAGE: Language = Language {
    names: "",
    keywords: "",
    types: "",
    ignores_case: false,
    syntax: Syntax::Code,
    line_comments: &[],
    block_comment: None,
    quotes: &[DOUBLE, SINGLE],
    keys: KeySyntax::None,
    identifier_punctuation: "",
    has_dollar_variables: false,
    has_directives: false,
};
const C_LIKE: Language = Language {
    line_comments: &["//"],
    block_comment: Some(("/*", "*/")),
    quotes: &[TRIPLE, DOUBLE, CHARACTER],
    ..BASE_LANGUAGE
};
const SCRIPT: Language = Language { line_comments: &["#"], ..BASE_LANGUAGE };
const SHELL: Language =
    Language { quotes: &[DOUBLE, RAW_SINGLE], identifier_punctuation: "-./", has_dollar_variables: true, ..SCRIPT };

pub static LANGUAGES: &[Language] = &[
    Language {
        names: "rust rs",
        keywords: "as async await break const continue crate dyn else enum extern fn for if impl in let loop match mod \
                   move mut pub ref return self static struct super trait type unsafe use where while",
        types: "bool char f32 f64 i8 i16 i32 i64 i128 isize str u8 u16 u32 u64 u128 usize",
        quotes: &[define_raw_string_syntax("r#\"", "\"#"), define_multiline_string_syntax("\""), CHARACTER],
        ..C_LIKE
    },
    Language {
        names: "python py pyi python3 starlark bzl",
        keywords: "and as assert async await break case class continue def del elif else except finally for from \
                   global if import in is lambda match nonlocal not or pass raise return try while with yield",
        types: "bool bytes dict float int list set str tuple",
        quotes: &[TRIPLE, define_multiline_string_syntax("'''"), DOUBLE, SINGLE],
        ..SCRIPT
    },
    Language {
        names: "javascript js jsx mjs cjs node typescript ts tsx mts cts",
        keywords: "abstract as async await break case catch class const continue declare default delete do else enum \
                   export extends finally for from function if implements import in instanceof interface keyof let \
                   new of private protected public readonly return static super switch this throw try type typeof var \
                   void while yield",
        types: "any bigint boolean never number string undefined unknown",
        quotes: &[DOUBLE, SINGLE, define_multiline_string_syntax("`")],
        ..C_LIKE
    },
    Language {
        names: "go golang",
        keywords: "break case chan const continue default defer else fallthrough for func go goto if import interface \
                   map package range return select struct switch type var",
        types: "any bool byte error float32 float64 int int8 int16 int32 int64 rune string uint uint8 uint16 uint32 \
                uint64",
        quotes: &[DOUBLE, CHARACTER, define_raw_string_syntax("`", "`")],
        ..C_LIKE
    },
    Language {
        names: "c h cpp c++ cc cxx hpp hh hxx cu cuda objc objective-c mm",
        keywords: "auto break case catch class const constexpr continue default delete do else enum explicit extern \
                   for friend goto if inline namespace new noexcept nullptr operator override private protected \
                   public return sizeof static struct switch template this throw try typedef typename union using \
                   virtual volatile while",
        types: "bool char double float int int32_t int64_t long short signed size_t uint8_t uint16_t uint32_t \
                uint64_t unsigned void",
        has_directives: true,
        ..C_LIKE
    },
    Language {
        names: "java groovy gradle",
        keywords: "abstract assert break case catch class continue default do else enum extends final finally for if \
                   implements import instanceof interface new package private protected public record return sealed \
                   static super switch synchronized this throw throws try var volatile while",
        types: "boolean byte char double float int long short void",
        ..C_LIKE
    },
    Language {
        names: "csharp cs c#",
        keywords: "abstract as async await base break case catch class const continue default delegate do else enum \
                   event finally for foreach get if in init interface internal is lock namespace new out override \
                   partial private protected public readonly record ref return sealed set static struct switch this \
                   throw try typeof using var virtual while yield",
        types: "bool byte char decimal double float int long object string uint ulong void",
        has_directives: true,
        ..C_LIKE
    },
    Language {
        names: "kotlin kt kts",
        keywords: "abstract as break by catch class companion const continue data do else enum finally for fun if \
                   import in init inline interface internal is lateinit object open override package private \
                   protected public return sealed super suspend this throw try typealias val var when while",
        types: "Int",
        ..C_LIKE
    },
    Language {
        names: "swift",
        keywords: "actor as async await break case catch class continue default defer do else enum extension final \
                   for func guard if import in init inout is let mutating override private protocol public repeat \
                   return self some static struct super switch throw throws try typealias var weak where while",
        types: "Int",
        ..C_LIKE
    },
    Language {
        names: "scala sc sbt",
        keywords: "abstract case catch class def do else enum extends final finally for given if implicit import lazy \
                   match new object override package private protected return sealed then this throw trait try type \
                   using val var while with yield",
        types: "Int",
        ..C_LIKE
    },
    Language {
        names: "dart",
        keywords: "abstract as async await break case catch class const continue default do else enum export extends \
                   factory final finally for if implements import in is late mixin new required return static super \
                   switch this throw try var while with yield",
        types: "bool double dynamic int num void",
        quotes: &[TRIPLE, define_multiline_string_syntax("'''"), DOUBLE, SINGLE],
        ..C_LIKE
    },
    Language {
        names: "zig",
        keywords: "and break catch comptime const continue defer else enum errdefer error export extern fn for if \
                   inline or orelse packed pub return struct switch test try undefined union unreachable var while",
        types: "anytype bool f32 f64 i8 i16 i32 i64 isize type u8 u16 u32 u64 usize void",
        block_comment: None,
        ..C_LIKE
    },
    Language {
        names: "php",
        keywords: "abstract as break case catch class const continue default do echo else elseif enum extends final \
                   finally fn for foreach function if implements instanceof interface match namespace new private \
                   protected public readonly require return static switch throw trait try use while yield",
        types: "array bool float int mixed string void",
        line_comments: &["//", "#"],
        quotes: &[DOUBLE, SINGLE],
        has_dollar_variables: true,
        ..C_LIKE
    },
    Language {
        names: "ruby rb rake gemspec gemfile rakefile",
        keywords: "alias and begin break case class def do else elsif end ensure for if in module next not or private \
                   raise require rescue retry return self super then unless until when while yield",
        types: "Integer",
        ..SCRIPT
    },
    Language {
        names: "elixir ex exs",
        keywords: "after alias and case catch cond def defmacro defmodule defp defstruct do else end fn for if import \
                   in not or raise receive require rescue try unless use when with",
        types: "Enum",
        quotes: &[TRIPLE, DOUBLE, SINGLE],
        ..SCRIPT
    },
    Language {
        names: "perl pl pm",
        keywords: "and do else elsif eq for foreach if last local my ne next not or our package return sub unless \
                   until use while",
        has_dollar_variables: true,
        ..SCRIPT
    },
    Language { names: "r", keywords: "break else for function if in library next repeat return while", ..SCRIPT },
    Language {
        names: "lua",
        keywords: "and break do else elseif end for function goto if in local not or repeat return then until while",
        line_comments: &["--"],
        block_comment: Some(("--[[", "]]")),
        quotes: &[DOUBLE, SINGLE, define_raw_string_syntax("[[", "]]")],
        ..BASE_LANGUAGE
    },
    Language {
        names: "haskell hs elm",
        keywords: "case class data deriving do else if import in instance let module newtype of qualified then type \
                   where",
        types: "IO",
        line_comments: &["--"],
        block_comment: Some(("{-", "-}")),
        quotes: &[DOUBLE, CHARACTER],
        ..BASE_LANGUAGE
    },
    Language {
        names: "sh bash zsh ksh fish shell console shellscript bashrc zshrc",
        keywords: "case do done elif else esac exit export fi for function if in local return set source then until \
                   while",
        ..SHELL
    },
    Language {
        names: "powershell ps1 pwsh",
        keywords: "catch else elseif finally for foreach function if in param return switch throw try while",
        ignores_case: true,
        block_comment: Some(("<#", "#>")),
        ..SHELL
    },
    Language {
        names: "dockerfile docker containerfile",
        keywords: "ADD ARG AS CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL RUN SHELL USER VOLUME WORKDIR",
        ..SHELL
    },
    Language {
        names: "make makefile mk justfile",
        keywords: "define else endef endif export ifdef ifeq ifndef ifneq include",
        keys: KeySyntax::FirstBefore(':'),
        ..SHELL
    },
    Language {
        names: "sql postgresql postgres psql mysql sqlite",
        keywords: "add all alter and as asc begin between by case check column commit constraint create default \
                   delete desc distinct drop else end exists foreign from group having if in index inner insert into \
                   is join key left like limit not null offset on or order outer primary references returning right \
                   rollback select set table then union unique update values view when where with",
        ignores_case: true,
        line_comments: &["--"],
        quotes: &[DOUBLE, RAW_SINGLE],
        ..C_LIKE
    },
    Language {
        names: "css scss sass less",
        keywords: "font-face import important include keyframes media mixin supports",
        quotes: &[DOUBLE, SINGLE],
        keys: KeySyntax::FirstBefore(':'),
        identifier_punctuation: "-",
        ..C_LIKE
    },
    Language { names: "json jsonc json5 jsonl", quotes: &[DOUBLE], keys: KeySyntax::BeforeAnyColon, ..C_LIKE },
    Language {
        names: "yaml yml",
        quotes: &[DOUBLE, RAW_SINGLE],
        keys: KeySyntax::FirstBefore(':'),
        identifier_punctuation: "-./",
        ..SCRIPT
    },
    Language {
        names: "toml ini cfg conf env properties terraform tf hcl",
        quotes: &[TRIPLE, define_raw_string_syntax("'''", "'''"), DOUBLE, RAW_SINGLE],
        keys: KeySyntax::FirstBefore('='),
        identifier_punctuation: "-.",
        ..SCRIPT
    },
    Language { names: "html htm xhtml xml svg vue svelte plist csproj", syntax: Syntax::Markup, ..BASE_LANGUAGE },
    Language { names: "diff patch", syntax: Syntax::Diff, ..BASE_LANGUAGE },
];
