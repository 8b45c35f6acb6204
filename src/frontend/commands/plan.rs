//! The `/plan` and `/go` commands.

use super::CommandContext;
use crate::context::{Event, Level, Result};
use crate::frontend::{CommandOutput, DispatchResult, FrontEndAction, PickerItem, PickerList, SessionView, level};

pub fn create_plan(context: &mut CommandContext, task: &str) -> Result<DispatchResult> {
    let turn = context.session.run_plan_turn(task, context.output);
    let handle = context.session.handle();
    let mut output = CommandOutput::default();
    if turn.is_ok() && !handle.is_level_locked() {
        // Preselect the current level, so that an accidental Enter key press cannot raise the permission level.
        let current = handle.get_permission_level().max(Level::Default);
        let levels = Level::ALL
            .into_iter()
            .filter(|level| *level >= current && (*level != Level::Yolo || current == Level::Yolo));
        let item = |level: Level| PickerItem {
            label: format!("Yes, at the {} level", level.name()),
            ..build_level_item(level)
        };
        output = output.with_action(FrontEndAction::OpenPicker(PickerList {
            title: "Carry out the plan?".into(),
            command: "go",
            items: levels.map(item).collect(),
            current: current.name().into(),
        }));
    }
    Ok(DispatchResult { turn: Some(turn), output, is_unsent: false })
}

pub fn execute_plan(context: &mut CommandContext, level_name: &str) -> Result<DispatchResult> {
    if !level_name.is_empty() {
        let requested = level::parse_level(level_name)?;
        if requested != context.session.handle().get_permission_level() {
            context.output.emit(Event::new_status(level::set_permission_level(&context.session.handle(), requested)?));
        }
    }
    Ok(DispatchResult {
        turn: Some(context.session.turn("Carry out the plan.", context.output)),
        ..DispatchResult::default()
    })
}

pub fn complete_level_name(_: &SessionView, _: &[&str]) -> Vec<PickerItem> {
    Level::ALL.into_iter().filter(|level| *level != Level::Safe).map(build_level_item).collect()
}

fn build_level_item(level: Level) -> PickerItem {
    PickerItem::new(level.name(), level.description())
}
