fn main() -> std::process::ExitCode {
    bowline::main()
}
