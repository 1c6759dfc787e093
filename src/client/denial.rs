//! What the API server means by "forbidden".

use std::error::Error as StdError;
use std::fmt;

#[derive(Debug, PartialEq)]
pub enum Denial {
    /// With the words of one of our admission policies.
    ByPolicy(String),
    /// To a guest, its console or its files.
    NoWayIn,
    /// To what every engineer may use.
    NotAnEngineer,
    NotAnAdministrator,
}

impl Denial {
    /// `None` too for a refusal that is not about rights, such as a quota's.
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        match error.downcast_ref()? {
            kube::Error::Api(status) if status.code == 403 => Self::in_message(&status.message),
            _ => None,
        }
    }

    fn in_message(message: &str) -> Option<Self> {
        if let Some((_, policy)) = message.split_once("ValidatingAdmissionPolicy 'glovebox-") {
            return Some(Self::ByPolicy(
                policy.split_once(" denied request: ")?.1.into(),
            ));
        }
        let (verb, rest) = message
            .rsplit_once(" cannot ")?
            .1
            .split_once(" resource \"")?;
        let is_reading = ["get", "list", "watch"].contains(&verb);
        let is_in_one_namespace = rest.contains(" in the namespace ");
        Some(match rest.split('"').next()? {
            "sandboxpools" | "usagerecords" if is_reading => Self::NotAnEngineer,
            "sandboxes" | "workspaces" | "events" if is_in_one_namespace => Self::NotAnEngineer,
            "secrets" if verb == "create" => Self::NotAnEngineer,
            "secrets" | "pods" | "pods/log" | "pods/exec"
                if is_in_one_namespace && verb != "list" =>
            {
                Self::NoWayIn
            }
            resource if resource.starts_with("virtualmachine") && verb != "list" => Self::NoWayIn,
            _ => Self::NotAnAdministrator,
        })
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let why = match self {
            Self::ByPolicy(words) => words,
            Self::NoWayIn => {
                "only its owner, those whom they share it with and administrators get in"
            }
            Self::NotAnEngineer => "you are not among those who may lease sandboxes here",
            Self::NotAnAdministrator => "only an administrator may do this",
        };
        write!(f, "forbidden: {why}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_told_by_what_was_denied() {
        let rbac =
            |what: &str| Denial::in_message(&format!("x is forbidden: User \"ann\" cannot {what}"));
        let in_lab = "in API group \"g\" in the namespace \"lab\"";
        assert_eq!(
            rbac("patch resource \"gpunodes\" in API group \"g\" at the cluster scope"),
            Some(Denial::NotAnAdministrator)
        );
        assert_eq!(
            rbac("list resource \"sandboxes\" in API group \"g\" at the cluster scope"),
            Some(Denial::NotAnAdministrator)
        );
        assert_eq!(
            rbac(&format!("list resource \"sandboxes\" {in_lab}")),
            Some(Denial::NotAnEngineer)
        );
        assert_eq!(
            rbac(&format!(
                "get resource \"virtualmachineinstances/console\" {in_lab}"
            )),
            Some(Denial::NoWayIn)
        );
        assert_eq!(
            Denial::in_message("pods \"a\" is forbidden: exceeded quota: gpus"),
            None
        );
    }
}
