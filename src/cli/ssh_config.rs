use super::target::Target;
use super::terminal::{note, print_line};
use crate::error::Result;
use crate::host::dirs::dot_ssh;
use crate::session::ssh_config;

pub async fn run(target: &Target) -> Result<()> {
    let connection = target.connect().await?;
    let config = dot_ssh()?.join("config");
    if ssh_config::install(&connection.endpoint.dirs, &connection.route(true)?, &config).await? {
        note(format!("added an Include line to {}", config.display()));
    }
    print_line(format!(
        "`ssh NAME.glovebox` reaches the namespace {} on {}",
        connection.namespace, connection.endpoint.description
    ));
    Ok(())
}
