//! Shows a profile in the Firefox Profiler, which runs in the browser and fetches it from this machine.

mod http;
mod site;

use std::ffi::OsStr;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use nix::sys::signal::{SigSet, Signal};

use crate::failure::{Failure, Outcome};
use site::Site;

const VIEWER: &str = "https://profiler.firefox.com";

#[derive(clap::Args)]
pub struct ViewerArgs {
    /// Print the viewer's link, but do not open it in a browser
    #[arg(short = 'n', long)]
    pub no_open: bool,

    /// The port on 127.0.0.1 from which the viewer fetches the profile [default: any free one]
    #[arg(short = 'P', long)]
    pub port: Option<u16>,
}

/// Serves the profile at `path` until SIGINT or SIGTERM, and then gives status 0.
pub fn serve(path: &Path, options: &ViewerArgs) -> Outcome {
    let site = Site::new(path)?;
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port} (choose another port with --port)"))
        .map_err(if options.port.is_some() { Failure::bad_input } else { Failure::own })?;
    let link = site.link(listener.local_addr().map_err(Failure::own)?);

    // A recording may have left signals blocked, which the browser would inherit.
    SigSet::empty().thread_set_mask().map_err(Failure::own)?;
    let opened = if options.no_open { Ok(()) } else { open_in_browser(&link) };
    let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    stop.thread_block().map_err(Failure::own)?;
    let server = move || http::serve(&listener, |request| site.answer(request));
    std::thread::Builder::new().spawn(server).map_err(Failure::own)?;

    let mut message = format!("Serving the profile until Ctrl-C. Open it at\n{link}\n");
    if let Err(error) = opened {
        message.push_str(&format!("{error:#}. Open the link yourself, or set BROWSER.\n"));
    }
    // The browser does not need stderr.
    let _ = std::io::stderr().write_all(message.as_bytes());
    stop.wait().map_err(Failure::own)?;
    Ok(0)
}

fn open_in_browser(link: &str) -> anyhow::Result<()> {
    let start = |program: &OsStr| {
        // In a group of its own, the browser outlives the Ctrl-C that ends the server.
        let mut command = Command::new(program);
        command.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        command.spawn().map(drop)
    };
    // A BROWSER that is a list or has arguments fails here, and is left to `xdg-open`.
    if std::env::var_os("BROWSER").is_some_and(|browser| start(&browser).is_ok()) {
        return Ok(());
    }
    start("xdg-open".as_ref()).context("Cannot start xdg-open")
}
