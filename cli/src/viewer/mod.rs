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
use forkprof_converter::quote;
use forkprof_reporter::plain;
use nix::sys::signal::{SigSet, Signal};

use crate::failure::{Failure, Outcome};
use site::{Site, Viewer};

const VIEWER: &str = "https://profiler.firefox.com";

#[derive(clap::Args)]
pub struct ViewerArgs {
    /// Print the viewer's link, but do not open it in a browser
    #[arg(short = 'n', long)]
    pub no_open: bool,

    /// The port on 127.0.0.1 from which the viewer fetches the profile [default: any free one]
    #[arg(short = 'P', long)]
    pub port: Option<u16>,

    /// The address of the Firefox Profiler, if you host it yourself
    #[arg(long, value_name = "URL", default_value = VIEWER, value_parser = Viewer::parse, value_hint = clap::ValueHint::Url)]
    viewer: Viewer,
}

/// Serves the profile at `path` until SIGINT or SIGTERM, and then gives status 0.
pub fn serve(path: &Path, options: &ViewerArgs) -> Outcome {
    let site = Site::new(path, options.viewer.clone())?;
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port} (choose another port with --port)"))
        .map_err(if options.port.is_some() { Failure::bad_input } else { Failure::own })?;
    let address = listener.local_addr().map_err(Failure::own)?;
    let (link, tunnel) = (site.link(address), tunnel(address.port()));
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_far = tunnel.is_some() && !["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set);

    // A recording may have left signals blocked, which the browser would inherit.
    SigSet::empty().thread_set_mask().map_err(Failure::own)?;
    let opened = if options.no_open || is_far { Ok(()) } else { open_in_browser(&link) };
    let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    stop.thread_block().map_err(Failure::own)?;
    let server = move || http::serve(&listener, |request| site.answer(request));
    std::thread::Builder::new().spawn(server).map_err(Failure::own)?;

    let mut message = format!("Serving the profile until Ctrl-C. Open it at\n{link}\n");
    if let Err(error) = opened {
        message.push_str(&format!("{error:#}. Open the link yourself, or set BROWSER.\n"));
    }
    if let Some(tunnel) = tunnel {
        message += &format!(
            "\nThis is an ssh session, so first run this where your browser is:\n{tunnel}\n\
             Or copy {} there, and drop the file on {}\n",
            plain(&path.to_string_lossy()),
            options.viewer.url,
        );
    }
    // The browser does not need stderr.
    let _ = std::io::stderr().write_all(message.as_bytes());
    stop.wait().map_err(Failure::own)?;
    Ok(0)
}

/// The command that forwards a port of this machine to the one from which the user has logged in, if they have.
fn tunnel(port: u16) -> Option<String> {
    let connection = std::env::var("SSH_CONNECTION").ok()?;
    let [_, _, host, ssh_port] = Vec::from_iter(connection.split(' '))[..] else { return None };
    let login = std::env::var("USER").map_or(host.into(), |user| format!("{user}@{host}"));
    let forward = format!("{port}:127.0.0.1:{port}");
    let mut words = vec!["ssh", "-N", "-L", &forward];
    words.extend(["-p", ssh_port].into_iter().filter(|_| ssh_port != "22"));
    words.push(&login);
    Some(plain(&quote(&words)).into_owned())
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
