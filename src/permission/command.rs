//! Evaluates a shell command line and selects its sandbox.

use std::path::{Path, PathBuf};

use super::candidates::CandidateCommands;
use super::git::GitInvocation;
use super::git_layout;
use super::operands::OperandResolver;
use super::read_only::{ReadOnly, classify_command, may_print_file_content};
use super::shell::{Script, SimpleCommand, StdinSource, get_program_name};
use super::suggestion::RuleSubject;
use super::{ApprovalReason, Decision, PermissionEngine, Rule, SandboxSupport, Verdict};
use crate::context::Level;
use crate::os::file;
use crate::sandbox::SandboxKind;

/// Programs that read only stdin when given a pipe and no file operand, so they need no rule even when unsandboxed.
const FILTERS: [&str; 7] = ["head", "tail", "wc", "sort", "uniq", "cut", "tr"];

/// Evaluates one command line.
pub(super) struct CommandEvaluator<'a> {
    permissions: &'a PermissionEngine,
    shell: &'a dyn SandboxSupport,
    level: Level,
    script: Script,
    operands: OperandResolver<'a>,
}

/// The reason why a command line must run outside the sandbox.
struct SandboxEscalation {
    reason: String,
    /// The sandbox to use: `Open` to apply the isolation that the machine supports, otherwise `None`.
    sandbox: Option<SandboxKind>,
}

impl<'a> CommandEvaluator<'a> {
    pub fn new(
        line: &str,
        cwd: &Path,
        permissions: &'a PermissionEngine,
        shell: &'a dyn SandboxSupport,
        level: Level,
    ) -> CommandEvaluator<'a> {
        let script = Script::parse(line);
        let operands = OperandResolver::new(&script, cwd, &permissions.path_policy);
        CommandEvaluator { permissions, shell, level, script, operands }
    }

    pub fn evaluate_command(&self, requests_unsandboxed: bool) -> Decision {
        let mut decision = self.evaluate_line(requests_unsandboxed);
        // An operand that an ask rule matches is not readable without approval, so the verdict is already a prompt.
        if matches!(decision.verdict, Verdict::Prompt(_)) {
            let mut operands = self.find_secret_files().unwrap_or_default().into_iter();
            if let Some(reason) =
                operands.find_map(|path| self.permissions.find_ask_reason("read", &super::Need::Read(path)))
            {
                decision.verdict.require_approval(reason);
            }
        }
        if let Some(mut approval) = self.check_denied_git_content() {
            match decision.verdict {
                Verdict::Deny(_) => return decision,
                Verdict::Prompt(additional) => approval.merge_reason(additional),
                Verdict::Allow => {}
            }
            // No allow rule can suppress this prompt, so no rule is suggested.
            decision.verdict = Verdict::Prompt(ApprovalReason::new(approval.reason, None));
        }
        decision
    }

    fn evaluate_line(&self, requests_unsandboxed: bool) -> Decision {
        let secrets = match self.find_secret_files() {
            Ok(secrets) => secrets,
            Err(rule) => return Decision::new(Verdict::from_deny_rule(rule)),
        };
        let escalation = self.find_escalation(requests_unsandboxed, &secrets);
        let sandbox = escalation.as_ref().map_or(Some(SandboxKind::Open), |escalation| escalation.sandbox);
        let to_decision = |verdict| Decision { verdict, sandbox, is_read_only: false };
        if let Some(verdict) = apply_deny_rules(self.permissions, &self.script, escalation.is_some()) {
            return to_decision(verdict);
        }
        if let Some(escalation) = &escalation {
            return to_decision(self.apply_allow_rules(&escalation.reason, true));
        }
        let sandboxed_decision =
            if self.level == Level::Yolo { to_decision(Verdict::Allow) } else { self.evaluate_sandboxed_command() };
        let Some(secret) = secrets.first() else { return sandboxed_decision };
        let display_path = self.permissions.path_policy.workspace.format_display_path(secret);
        let mut approval = ApprovalReason::new(format!("it reads {display_path}, which may hold secrets"), None);
        approval.add_rules(secrets.iter().map(|path| self.permissions.path_policy.format_path_rule("read", path)));
        match sandboxed_decision.verdict {
            Verdict::Deny(_) => return sandboxed_decision,
            Verdict::Prompt(additional) => approval.merge_reason(additional),
            Verdict::Allow => {}
        }
        Decision { verdict: Verdict::Prompt(approval), ..sandboxed_decision }
    }

    fn evaluate_sandboxed_command(&self) -> Decision {
        let allow_in = |kind| Decision {
            verdict: Verdict::Allow,
            sandbox: Some(kind),
            is_read_only: kind == SandboxKind::ReadOnly,
        };
        if self.is_read_only() && self.shell.check_enforceable(SandboxKind::ReadOnly).is_ok() {
            return allow_in(SandboxKind::ReadOnly);
        }
        if self.level == Level::Safe {
            return Decision::new(Verdict::new_safe_level_denial());
        }
        let reason = if self.level < Level::Auto {
            "it runs a command".into()
        } else if self.needs_git_approval() {
            "it changes .git beyond the index, the stash and the checkout".into()
        } else if let Err(cause) = self.shell.check_auto_sandbox() {
            format!("it runs a command, and auto cannot be enforced here: {cause}")
        } else if self.apply_allow_rules("", false) == Verdict::Allow {
            return allow_in(SandboxKind::Open);
        } else {
            return allow_in(SandboxKind::Auto);
        };
        Decision::new(self.apply_allow_rules(&reason, false))
    }

    fn is_read_only(&self) -> bool {
        self.script.is_fully_analyzed()
            && !self.script.reads_environment
            && self.script.commands.iter().all(|command| classify_command(command) != ReadOnly::No)
    }

    fn needs_git_approval(&self) -> bool {
        let is_revertible = |invocation: &GitInvocation| {
            let common_directory = self.permissions.path_policy.workspace.git.as_deref();
            common_directory.is_some_and(|directory| invocation.is_revertible(directory))
                && self.operands.is_confined_to_root_repository()
        };
        self.iter_git_invocations().any(|invocation| invocation.modifies_repository() && !is_revertible(&invocation))
            && !self.operands.is_final_directory_external()
    }

    fn iter_git_invocations(&self) -> impl Iterator<Item = GitInvocation<'_>> {
        self.script.commands.iter().filter_map(|command| {
            let index = command.words.iter().take(3).position(|word| get_program_name(&word.text) == "git")?;
            let is_program = index == 0 || ["timeout", "env", "xargs"].contains(&command.get_program());
            if is_program { Some(GitInvocation::parse(&command.words[index + 1..])) } else { None }
        })
    }

    /// Returns an approval reason if a git command could print a file that a `read` deny rule matches.
    fn check_denied_git_content(&self) -> Option<ApprovalReason> {
        if !self.iter_git_invocations().any(|invocation| invocation.may_print_blob_content()) {
            return None;
        }
        let display_path =
            self.permissions.path_policy.workspace.format_display_path(&self.permissions.find_tracked_denied_path()?);
        Some(ApprovalReason::new(
            format!("git could print its copy of {display_path}, which a `read` rule denies"),
            None,
        ))
    }

    /// Returns the secret files that a read-only command would print, or the `read` deny rule that matches an operand.
    fn find_secret_files(&self) -> Result<Vec<PathBuf>, &Rule> {
        let mut secrets = Vec::new();
        // Command substitutions are exempt: `export $(cat .env)` reads the file without printing the content, which any
        // build may also do.
        let printing_commands =
            self.script.commands.iter().filter(|command| !command.is_substituted && may_print_file_content(command));
        for command in printing_commands.filter(|command| classify_command(command) != ReadOnly::No) {
            for path in self.operands.resolve_operands(command) {
                if let Some(rule) = self.permissions.find_path_deny_rule(&["read"], &path) {
                    return Err(rule);
                }
                if !self.permissions.can_read(&path) && !self.permissions.path_policy.is_sandbox_readable(&path) {
                    secrets.push(self.permissions.resolve_secret_path(&path));
                }
            }
        }
        secrets.dedup();
        Ok(secrets)
    }

    fn find_escalation(&self, requests_unsandboxed: bool, secrets: &[PathBuf]) -> Option<SandboxEscalation> {
        let path_policy = &self.permissions.path_policy;
        let unsandboxed = |reason: String| Some(SandboxEscalation { reason, sandbox: None });
        if !path_policy.is_enforced {
            None
        } else if self.script.commands.iter().any(|command| self.operands.removes_git_data(command)) {
            unsandboxed(
                "it removes all or part of .git, which cannot be undone; it would run outside the sandbox".into(),
            )
        } else if let Some(reason) = self
            .iter_git_invocations()
            .find_map(|invocation| git_layout::find_sandbox_conflict(&invocation, &self.operands, path_policy))
        {
            unsandboxed(format!("{reason}; it would run outside the sandbox"))
        } else if requests_unsandboxed {
            unsandboxed("it asks to run outside the sandbox".into())
        } else if let Some(secret) =
            secrets.iter().find(|path| path_policy.is_in_secret_store(&file::resolve_path(path)))
        {
            let display_path = secret.display();
            unsandboxed(format!(
                "it reads {display_path}, a secret that the sandbox hides; it would run outside the sandbox"
            ))
        } else if self.level != Level::Yolo
            && self.is_read_only()
            && self.shell.check_enforceable(SandboxKind::ReadOnly).is_ok()
        {
            // Some machines can enforce the read-only sandbox but no other sandbox kind.
            None
        } else {
            let cause = self.shell.check_enforceable(SandboxKind::Open).err()?;
            Some(SandboxEscalation {
                reason: format!("it runs outside any sandbox: {cause}"),
                sandbox: Some(SandboxKind::Open),
            })
        }
    }

    /// Allows the command line if allow rules match every command that requires a rule; otherwise prompts and suggests
    /// the missing rules.
    fn apply_allow_rules(&self, reason: &str, is_unsandboxed: bool) -> Verdict {
        // An `unsandboxed` rule also allows sandboxed execution, but a `bash` rule does not allow unsandboxed
        // execution.
        let tools: &[&str] = if is_unsandboxed { &["unsandboxed"] } else { &["bash", "unsandboxed"] };
        let has_allow_rule = |predicate: &dyn Fn(&Rule) -> bool| {
            tools.iter().any(|tool| self.permissions.rules.has_allow_rule(tool, predicate))
        };
        if self.level == Level::Safe {
            return Verdict::new_safe_level_denial();
        }
        if has_allow_rule(&Rule::is_unconditional) {
            return Verdict::Allow;
        }
        let mut approval = ApprovalReason::new(reason.into(), None);
        approval.is_allowed_by_higher_level = !is_unsandboxed;
        let Some(subjects) = self.collect_rule_subjects(is_unsandboxed) else {
            approval.reason += "; no rule can cover its variables, redirections or other syntax";
            return Verdict::Prompt(ApprovalReason { fallback_rule: Some(tools[0].into()), ..approval });
        };
        let is_allowed = |subject: &RuleSubject| {
            let texts = subject.get_match_texts();
            has_allow_rule(&|rule| texts.iter().any(|text| rule.matches_allowed_command(text)))
        };
        let patterns = subjects.iter().filter(|subject| !is_allowed(subject)).map(RuleSubject::suggest_pattern);
        match patterns.collect::<Option<Vec<_>>>() {
            Some(patterns) if patterns.is_empty() => return Verdict::Allow,
            Some(patterns) => approval.add_rules(patterns.iter().map(|pattern| format!("{}:{pattern}", tools[0]))),
            None => approval.fallback_rule = Some(tools[0].into()),
        }
        Verdict::Prompt(approval)
    }

    /// Returns the commands that require an allow rule, or `None` if such a command cannot be matched by any pattern.
    fn collect_rule_subjects(&self, is_unsandboxed: bool) -> Option<Vec<RuleSubject>> {
        if !self.script.is_fully_analyzed() || self.script.reads_environment {
            return None;
        }
        let is_confined_to_workspace = self.operands.is_confined_to_workspace();
        let needs_rule = |command: &&SimpleCommand| match command.get_program() {
            _ if classify_command(command) != ReadOnly::Definitely => true,
            "cd" | "git" if !is_confined_to_workspace => true,
            "cd" => false,
            _ => is_unsandboxed && !self.is_pipeline_filter(command),
        };
        let mut commands: Vec<_> = self.script.commands.iter().filter(needs_rule).collect();
        // Read-only commands require no rule if the line also contains an allowed command. A line of only read-only
        // commands is evaluated here if the read-only sandbox is unavailable.
        if commands.is_empty() {
            let is_main = |command: &&SimpleCommand| command.get_program() != "cd" && !self.is_pipeline_filter(command);
            commands = self.script.commands.iter().filter(is_main).collect();
        }
        if commands.is_empty() {
            commands = self.script.commands.iter().collect();
        }
        let subject = |command: &SimpleCommand| {
            let is_input_known = match &command.input {
                StdinSource::File(file) => {
                    file.to_path().is_some_and(|path| path == "/dev/null" || self.is_readable_relative_path(&path))
                }
                StdinSource::Text(text) => !text.has_expansion(),
                StdinSource::Inherited | StdinSource::Pipe => true,
            };
            if is_input_known { RuleSubject::from_command(command, is_confined_to_workspace) } else { None }
        };
        commands.into_iter().map(subject).collect()
    }

    /// Returns whether `path` is relative and readable without approval.
    fn is_readable_relative_path(&self, path: &str) -> bool {
        !path.starts_with(['/', '~'])
            && self.permissions.can_read(&self.permissions.path_policy.workspace.cwd.join(path))
    }

    fn is_pipeline_filter(&self, command: &SimpleCommand) -> bool {
        let is_filter_argument = |text: &str| !text.starts_with("--") && !text.contains('/');
        matches!(command.input, StdinSource::Pipe)
            && FILTERS.contains(&command.get_program())
            && command.get_arguments().iter().all(|word| word.is_literal() && is_filter_argument(&word.text))
            && self.operands.resolve_operands(command).is_empty()
    }
}

/// Returns `Deny` if a deny rule matches a command in `script`, and `Prompt` if a deny rule might match after
/// expansion.
pub(super) fn apply_deny_rules(
    permissions: &PermissionEngine,
    script: &Script,
    is_unsandboxed: bool,
) -> Option<Verdict> {
    let CommandMatch { rule, is_certain } =
        match_command_rules(permissions.rules.iter_deny_rules(), script, is_unsandboxed)?;
    if is_certain {
        return Some(Verdict::from_deny_rule(rule));
    }
    let reason = format!("part of it is only known when it runs, so the rule `deny {rule}` cannot be checked");
    Some(Verdict::Prompt(ApprovalReason::new(reason, None)))
}

/// An ask or deny rule that matches a command line.
pub(super) struct CommandMatch<'a> {
    pub rule: &'a Rule,
    /// `false` if the match depends on an expansion or on a command that static analysis cannot determine.
    pub is_certain: bool,
}

pub(super) fn match_command_rules<'a>(
    rules: impl Iterator<Item = &'a Rule>,
    script: &Script,
    is_unsandboxed: bool,
) -> Option<CommandMatch<'a>> {
    let rules: Vec<_> =
        rules.filter(|rule| rule.is_for_tool("bash") || (is_unsandboxed && rule.is_for_tool("unsandboxed"))).collect();
    let first_rule = *rules.first()?;
    let candidates = CandidateCommands::from_script(script);
    let matches_candidate = |rule: &&Rule| {
        rule.is_unconditional() || candidates.commands.iter().any(|candidate| rule.matches_text(&candidate.text))
    };
    if let Some(rule) = rules.iter().copied().find(matches_candidate) {
        return Some(CommandMatch { rule, is_certain: true });
    }
    let prefixes: Vec<_> =
        candidates.commands.iter().filter_map(|candidate| candidate.literal_prefix.as_ref()).collect();
    let possible_match = rules.into_iter().find(|rule| prefixes.iter().any(|prefix| rule.may_match_prefix(prefix)));
    let rule = possible_match.or(candidates.has_unknown.then_some(first_rule))?;
    Some(CommandMatch { rule, is_certain: false })
}
