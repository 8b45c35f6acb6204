//! Walks the parser's syntax tree and collects the simple commands.

use brush_parser::ParserOptions;
use brush_parser::ast::{self, CommandPrefixOrSuffixItem as Item, CompoundCommand, IoRedirect};

use super::{Script, SimpleCommand, StdinSource, Word, limits};

/// Redirection targets that modify no file.
const NON_FILE_TARGETS: [&str; 3] = ["/dev/null", "/dev/stdout", "/dev/stderr"];

/// Builds a `Script` from a command line and its nested substitutions.
#[derive(Default)]
pub(super) struct ScriptVisitor {
    pub script: Script,
    /// The substitution nesting depth of the current command.
    depth: usize,
    /// The source of the current command line or substitution. Parser positions are character indexes into `source`.
    source: Vec<u8>,
}

pub(super) fn parse_script(line: &str) -> Script {
    let mut visitor = ScriptVisitor::default();
    visitor.visit_line(line);
    visitor.script
}

/// Returns parser options that match `bash -c`, except that `~` is not expanded.
pub(super) fn build_parser_options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: false, tilde_expansion_at_word_start: false, ..ParserOptions::default() }
}

fn parse_program(line: &str) -> Option<ast::Program> {
    if !limits::can_tokenize(line) {
        return None;
    }
    // Append a newline, because the tokenizer mishandles a here-document without a trailing newline.
    let tokens =
        brush_parser::uncached_tokenize_str(&format!("{line}\n"), &build_parser_options().tokenizer_options()).ok()?;
    if !limits::can_parse(&tokens) || line.ends_with('\\') {
        return None;
    }
    brush_parser::parse_tokens(&tokens, &build_parser_options()).ok()
}

impl ScriptVisitor {
    fn visit_line(&mut self, text: &str) {
        if text.trim_matches([' ', '\t', '\n']).is_empty() {
            return;
        }
        let Some(program) = parse_program(text) else {
            self.script.is_incomplete = true;
            return;
        };
        let outer_source = std::mem::replace(&mut self.source, text.into());
        for list in &program.complete_commands {
            self.visit_list(list);
        }
        self.source = outer_source;
    }

    pub(super) fn visit_substitution(&mut self, line: &str) {
        if self.depth >= limits::MAX_NESTING {
            self.script.is_incomplete = true;
            return;
        }
        self.depth += 1;
        self.visit_line(line);
        self.depth -= 1;
    }

    fn visit_list(&mut self, node: &ast::CompoundList) {
        for ast::CompoundListItem(chain, _) in &node.0 {
            for (_, pipeline) in chain {
                for (position, command) in pipeline.seq.iter().enumerate() {
                    self.visit_command(command, if position == 0 { StdinSource::Inherited } else { StdinSource::Pipe });
                }
            }
        }
    }

    fn visit_command(&mut self, node: &ast::Command, input: StdinSource) {
        let redirections = match node {
            ast::Command::Simple(simple) => return self.visit_simple_command(simple, input),
            ast::Command::Compound(compound, redirections) => {
                self.visit_compound_command(compound);
                redirections
            }
            ast::Command::Function(function) => {
                self.script.has_dynamic_syntax = true;
                self.visit_compound_command(&function.body.0);
                &function.body.1
            }
        };
        if let Some(redirections) = redirections {
            let mut redirection_only = SimpleCommand::default();
            for redirection in &redirections.0 {
                self.visit_redirection(redirection, &mut redirection_only);
            }
            self.add_command(redirection_only);
        }
    }

    fn add_command(&mut self, command: SimpleCommand) {
        self.script.commands.push(SimpleCommand { is_substituted: self.depth > 0, ..command });
    }

    fn visit_simple_command(&mut self, node: &ast::SimpleCommand, input: StdinSource) {
        let mut command = SimpleCommand { input, ..SimpleCommand::default() };
        for item in node.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.visit_item(item, &mut command);
        }
        if let Some(program) = &node.word_or_name {
            // Unlike the parser, bash parses `a[1 + 2]=x` as an assignment and `{name}>file` as a redirection.
            if program.value.starts_with('{') || (program.value.contains('[') && program.value != "[") {
                self.script.is_incomplete = true;
            }
            command.words.push(self.visit_word(&program.value));
        }
        for item in node.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.visit_item(item, &mut command);
        }
        self.add_command(command);
    }

    fn visit_item(&mut self, node: &Item, command: &mut SimpleCommand) {
        match node {
            Item::IoRedirect(redirection) => self.visit_redirection(redirection, command),
            Item::Word(word) => command.words.push(self.visit_word(&word.value)),
            Item::ProcessSubstitution(_, subshell) => command.words.push(self.visit_process_substitution(subshell)),
            Item::AssignmentWord(assignment, source_text) => match (&assignment.name, &assignment.value) {
                (_, ast::AssignmentValue::Array(elements)) => {
                    self.script.has_dynamic_syntax = true;
                    for word in elements.iter().flat_map(|(key, value)| key.iter().chain([value])) {
                        self.visit_word(&word.value);
                    }
                }
                _ if !command.words.is_empty() => command.words.push(self.visit_word(&source_text.value)),
                (ast::AssignmentName::VariableName(name), ast::AssignmentValue::Scalar(value)) => {
                    command.assignments.push((name.clone(), self.visit_word(&value.value)));
                }
                (ast::AssignmentName::ArrayElementName(..), _) => self.visit_arithmetic(&source_text.value),
            },
        }
    }

    fn visit_process_substitution(&mut self, subshell: &ast::SubshellCommand) -> Word {
        // In `a<(b)` and `<(a)b` the substitution is part of one word, which the parser splits in two.
        let before = subshell.loc.start.byte_offset.checked_sub(2).and_then(|index| self.source.get(index));
        let adjacent_characters = [before, self.source.get(subshell.loc.end.byte_offset)];
        if adjacent_characters.into_iter().flatten().any(|character| !b" \t\n;&|()".contains(character)) {
            self.script.is_incomplete = true;
        }
        self.depth += 1;
        self.visit_list(&subshell.list);
        self.depth -= 1;
        Word::new_unknown()
    }

    fn visit_redirection(&mut self, node: &IoRedirect, command: &mut SimpleCommand) {
        use ast::{IoFileRedirectKind as Kind, IoFileRedirectTarget as Target};
        match node {
            IoRedirect::File(_, kind, target) => {
                let file = match target {
                    Target::Fd(_) => return,
                    Target::Duplicate(word) if word.value == "-" || word.value.parse::<u8>().is_ok() => return,
                    Target::Filename(word) | Target::Duplicate(word) => self.visit_word(&word.value),
                    Target::ProcessSubstitution(_, subshell) => self.visit_process_substitution(subshell),
                };
                if matches!(kind, Kind::Read) {
                    self.set_input(command, StdinSource::File(file));
                } else {
                    command.writes_file |= !NON_FILE_TARGETS.contains(&file.text.as_str());
                }
            }
            IoRedirect::OutputAndError(word, _) => {
                command.writes_file |= !NON_FILE_TARGETS.contains(&self.visit_word(&word.value).text.as_str());
            }
            IoRedirect::HereString(_, word) => {
                let text = self.visit_word(&word.value);
                self.set_input(command, StdinSource::Text(text));
            }
            IoRedirect::HereDocument(_, document) => {
                let text = self.visit_here_document(document);
                self.set_input(command, StdinSource::Text(text));
            }
        }
    }

    fn set_input(&mut self, command: &mut SimpleCommand, input: StdinSource) {
        // If a command has two input redirections, their file descriptors determine which redirection takes effect.
        if matches!(command.input, StdinSource::File(_) | StdinSource::Text(_)) {
            self.script.is_incomplete = true;
        }
        command.input = input;
    }

    fn visit_here_document(&mut self, document: &ast::IoHereDocument) -> Word {
        let source_text = document.here_end.value.trim_start();
        let tag = source_text.trim_matches(['\'', '"']).trim_start_matches('\\');
        let body = &document.doc.value;
        let is_plain_tag = tag.chars().all(|character| character.is_alphanumeric() || "_-. ".contains(character));
        if !is_plain_tag || (self.depth > 0 && limits::may_here_document_end_early(body, tag)) {
            self.script.is_incomplete = true;
        }
        if !document.requires_expansion {
            return Word::from_literal(body);
        }
        // Bash joins continuation lines before it searches for the tag.
        let joined = body.replace("\\\n", "");
        if body.ends_with("\\\n") || body.contains("\\\\\n") || joined.lines().any(|line| line.trim_start() == tag) {
            self.script.is_incomplete = true;
        }
        self.visit_expandable_text(&joined)
    }

    fn visit_compound_command(&mut self, node: &CompoundCommand) {
        match node {
            CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
            CompoundCommand::Subshell(subshell) => self.visit_list(&subshell.list),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.visit_list(&clause.0);
                self.visit_list(&clause.1.list);
            }
            CompoundCommand::ForClause(clause) => {
                let mut loop_header = SimpleCommand::default();
                loop_header.assignments.push((clause.variable_name.clone(), Word::new_unknown()));
                for value in clause.values.iter().flatten() {
                    loop_header.assignments.push((clause.variable_name.clone(), self.visit_word(&value.value)));
                }
                self.add_command(loop_header);
                self.visit_list(&clause.body.list);
            }
            CompoundCommand::IfClause(clause) => {
                self.visit_list(&clause.condition);
                self.visit_list(&clause.then);
                for else_clause in clause.elses.iter().flatten() {
                    for list in else_clause.condition.iter().chain([&else_clause.body]) {
                        self.visit_list(list);
                    }
                }
            }
            CompoundCommand::CaseClause(clause) => {
                self.visit_word(&clause.value.value);
                for case in &clause.cases {
                    for pattern in &case.patterns {
                        self.visit_word(&pattern.value);
                    }
                    if let Some(list) = &case.cmd {
                        self.visit_list(list);
                    }
                }
            }
            CompoundCommand::ExtendedTest(test) => {
                self.script.has_dynamic_syntax = true;
                self.visit_test_expression(&test.expr);
            }
            CompoundCommand::Arithmetic(command) => {
                // The parser also incorrectly parses the nested subshell `( (a) )` as an arithmetic command.
                let source_text =
                    self.source.get(command.loc.start.byte_offset..command.loc.end.byte_offset).unwrap_or_default();
                if !source_text.starts_with(b"((") || !source_text.ends_with(b"))") {
                    self.script.is_incomplete = true;
                }
                self.visit_arithmetic(&command.expr.value);
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                self.script.has_dynamic_syntax = true;
                for expression in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    self.visit_arithmetic(&expression.value);
                }
                self.visit_list(&clause.body.list);
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.script.is_incomplete = true;
                self.visit_command(&coprocess.body, StdinSource::Pipe);
            }
        }
    }

    fn visit_test_expression(&mut self, node: &ast::ExtendedTestExpr) {
        use ast::ExtendedTestExpr as Test;
        match node {
            Test::And(left, right) | Test::Or(left, right) => {
                self.visit_test_expression(left);
                self.visit_test_expression(right);
            }
            Test::Not(inner) | Test::Parenthesized(inner) => self.visit_test_expression(inner),
            Test::UnaryTest(_, word) => {
                self.visit_expandable_text(&word.value);
            }
            Test::BinaryTest(_, left, right) => {
                self.visit_expandable_text(&left.value);
                self.visit_expandable_text(&right.value);
            }
        }
    }
}
