//! `hame models`: lists the available models.

use super::Args;
use super::format::{format_columns, format_json_lines};
use crate::agent::Setup;
use crate::context::{Result, text};
use crate::model::{Endpoint, Model};
use crate::ui;

pub fn run_models_command(args: &Args) -> Result<()> {
    // This command uses the store only as a cache, so fall back to an in-memory store.
    let setup = Setup::load(args.parse_options()?).or_else(|_| Setup::load(args.parse_no_save_options()?))?;
    let choice = &setup.options.choice;
    let mut provider = args.get_single_positional_argument()?.or(choice.provider.as_deref());
    if provider.is_none() && choice.base_url.is_some() {
        provider = Some(Endpoint::AD_HOC);
    }
    let list = setup.list_models(provider, args.has_flag("refresh"))?;
    for problem in &list.problems {
        ui::print_notice(problem);
    }
    if list.models.is_empty() {
        // Resolve the model to return its error, which explains how to configure a provider.
        choice.resolve_model(&setup.get_settings(), &setup.directories)?;
        return Ok(());
    }
    if args.has_flag("json") {
        return ui::print_output(&format_json_lines(list.models.iter().map(Model::to_json)));
    }
    let header = ["MODEL", "WINDOW", "USD PER MILLION IN / OUT"].map(String::from);
    ui::print_output(&format_columns("", [header].into_iter().chain(list.models.iter().map(format_model_row))))
}

fn format_model_row(model: &Model) -> [String; 3] {
    let round_price = |dollars: f64| (dollars * 1e4).round() / 1e4;
    let window = model.known_window.map(text::abbreviate_number);
    let price = model.price.map(|price| format!("{} / {}", round_price(price.input), round_price(price.output)));
    [model.format_qualified_name(), window.unwrap_or("unknown".into()), price.unwrap_or("unknown".into())]
}
