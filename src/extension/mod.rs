//! Markdown files that extend the agent: instructions, skills, prompts and sub-agent roles.

pub mod front_matter;
pub mod instructions;
pub mod library;
#[cfg(test)]
mod properties;
