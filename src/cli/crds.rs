use super::output::yaml;
use crate::error::Result;
use crate::host::terminal::print;

pub fn run() -> Result<()> {
    crate::api::crds().iter().try_for_each(|crd| yaml(crd).map(|document| print(format!("---\n{document}"))))
}
