fn main() -> std::process::ExitCode {
    hame::run_cli()
}
