//! Who is at the other end of a connection.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Coordinator,
    Agent,
    User,
    Admin,
}

/// The authenticated peer of a call. The server puts one in each authorised request's extensions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The owner of the local cluster's socket, who has every role.
    Local,
    /// The holder of a certificate.
    Member { name: String, role: Role },
}

impl Caller {
    pub fn name(&self) -> &str {
        match self {
            Self::Local => "local",
            Self::Member { name, .. } => name,
        }
    }

    pub fn is_admin(&self) -> bool {
        matches!(self, Self::Local | Self::Member { role: Role::Admin, .. })
    }
}
