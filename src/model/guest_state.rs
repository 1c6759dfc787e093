//! What a runtime sees of a guest.

#[derive(Clone, Debug, PartialEq)]
pub enum GuestState {
    /// Not seen yet, or not to be seen just now. That says nothing about the guest.
    Unknown,
    /// No hypervisor yet, for the reason given.
    Pending(String),
    /// It cannot start, and waiting will not help.
    Failed(String),
    /// As `Failed`, where no image or kernel of the user's could be the cause.
    NodeFault(String),
    /// The hypervisor runs and SSH does not answer: booting, hung, or stopped in a debugger.
    Silent,
    Ready,
    /// With the kernel's words.
    Panicked(String),
    /// It has run and has stopped, for the reason given.
    Off(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub state: GuestState,
    pub host_key: Option<String>,
    pub pod: Option<String>,
}

impl From<GuestState> for Observation {
    fn from(state: GuestState) -> Self {
        Self {
            state,
            host_key: None,
            pod: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Teardown {
    /// The hypervisor and everything made for it.
    Gone,
    Waiting(String),
}

impl GuestState {
    /// The words of the guest or its runtime.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Unknown | Self::Silent | Self::Ready => None,
            Self::Pending(text)
            | Self::Failed(text)
            | Self::NodeFault(text)
            | Self::Panicked(text)
            | Self::Off(text) => Some(text),
        }
    }
}
