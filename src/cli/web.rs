use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use reqwest::Url;
use tokio::net::TcpListener;

use super::config::Config;
use super::logging::Logging;
use super::target::Target;
use super::terminal::{Terminal, note, print_line};
use crate::client::{Connection, Destination};
use crate::error::{Context, Error, Result};
use crate::host::{files, process};
use crate::web::{self, Login, OneTimeLink, Settings};

/// Open the pool in your browser: a calendar, booking, consoles and usage
///
/// It serves on this machine's loopback with your own login, until Ctrl-C. The link that it prints works once.
#[derive(clap::Args)]
pub struct Args {
    /// The port to serve on [default: any that is free]
    #[arg(
        long,
        value_name = "PORT",
        default_value = "0",
        hide_default_value = true
    )]
    port: u16,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
    /// Serve everybody who comes through a login proxy at this address, each with their own token and none of this machine's
    #[arg(long, value_name = "URL", value_parser = origin, requires = "listen")]
    shared: Option<String>,
    /// With --shared: where to serve, such as 0.0.0.0:8080
    #[arg(
        long,
        value_name = "ADDRESS",
        requires = "shared",
        conflicts_with = "port"
    )]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    logging: Logging,
}

fn origin(text: &str) -> Result<String, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    let url = url.ok_or("write it like https://glovebox.example.com, with no path")?;
    Ok(url.origin().ascii_serialization())
}

pub async fn run(args: Args, target: &Target) -> Result<()> {
    args.logging.start();
    let destination = Destination {
        is_shared: args.shared.is_some(),
        ..target.destination()
    };
    let endpoint = destination.connect().await?;
    let address = args
        .listen
        .unwrap_or((Ipv4Addr::LOCALHOST, args.port).into());
    // `[::]` means every address, also on a machine with IPv6 turned off.
    let without_ipv6 = address
        .ip()
        .is_unspecified()
        .then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let addresses: Vec<_> = [address].into_iter().chain(without_ipv6).collect();
    let listener = TcpListener::bind(&addresses[..])
        .await
        .context(format!("cannot listen on {address}"));
    let listener = listener.map_err(|error| error.hint("choose another port"))?;
    let mut settings = Settings {
        origin: format!("http://{}", listener.local_addr().context("cannot listen")?),
        login: Login::Proxy,
        endpoint,
        kubeconfig: destination.kubeconfig,
        namespace: destination.namespace,
        defaults: Default::default(),
        key_files: Vec::new(),
    };
    let mut _doorway = None;
    match args.shared {
        Some(_) if settings.endpoint.is_local => {
            return Err(Error::new("one machine's guests are entered without a check of rights, so it cannot be shared").hint("leave out --shared"));
        }
        Some(origin) => {
            tracing::info!(origin, %address, "serving");
            settings.origin = origin;
        }
        None => {
            // So that a login that does not work is found here, and not in the browser.
            Connection::through(settings.endpoint.clone(), None, Arc::new(Terminal)).await?;
            let config = Config::read()?;
            settings.defaults = config.request();
            settings.key_files = config.key_files(&[]);
            let link = OneTimeLink::new()?;
            let address = link.address(&settings.origin);
            settings.login = Login::Own(link);
            note("open this link, which works once; Ctrl-C stops serving");
            print_line(&address);
            _doorway = (!args.no_browser)
                .then(|| open_browser(&address))
                .transpose()?;
        }
    }
    tokio::select! {
        served = web::serve(listener, settings) => served,
        () = process::termination() => Ok(()),
    }
}

/// Through a private file, since other users can read a command line.
fn open_browser(address: &str) -> Result<tempfile::TempPath> {
    let file = tempfile::Builder::new()
        .prefix("glovebox-")
        .suffix(".html")
        .tempfile();
    let file = file
        .context("cannot make a file for the browser")?
        .into_temp_path();
    let page = format!(
        "<!doctype html><meta http-equiv=refresh content='0;url={address}'><title>glovebox</title>"
    );
    std::fs::write(&file, page).context(files::cannot("write", &file))?;
    if open::that_detached(&file).is_err() {
        note("note: no browser could be opened from here");
    }
    Ok(file)
}
