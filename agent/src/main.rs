//! The agent: the static program that runs as the first process of every sandbox.
//!
//! This crate only assembles it. Each capability crate adds its routes and tools to a registry from `sandyard_core`,
//! and `sandyard_server` serves that registry.

fn main() -> std::process::ExitCode {
    sandyard_persistence::prepare();
    sandyard_server::main(|registry| {
        sandyard_shell::register(registry);
        let files = sandyard_files::register(registry);
        let code = sandyard_code::register(registry);
        sandyard_browser::register(registry);
        sandyard_desktop::register(registry);
        sandyard_workbench::register(registry);
        sandyard_extensions::register(registry);
        sandyard_e2b::register(registry, files, code);
        sandyard_network::register(registry);
        registry.connection_interceptor = sandyard_network::intercept_connection;
        sandyard_persistence::register(registry);
    })
}
