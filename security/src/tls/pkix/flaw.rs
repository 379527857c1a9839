//! Why certificates are refused.

/// Each completes the sentence "the certificate ...". Names in it are the other end's text, so they are quoted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(in crate::tls) enum Flaw {
    #[error("cannot be read as X.509: {0}")]
    Malformed(#[from] der::Error),
    #[error("comes in a chain of more than {0}")]
    TooMany(usize),
    #[error("is not signed by a trusted authority; see ssl.truststore.location")]
    UnknownIssuer,
    #[error("does not belong to the key that signed the handshake")]
    BadHandshakeSignature,
    #[error("depends on the algorithm {0}, which is too weak or is not supported")]
    UnsupportedAlgorithm(String),
    #[error("depends on {0:?}, which has expired")]
    Expired(String),
    #[error("depends on {0:?}, which is not valid yet")]
    NotValidYet(String),
    #[error("depends on a signature by {0:?}, which is no authority: it lacks CA:TRUE")]
    NotAnAuthority(String),
    #[error("depends on a signature by {0:?}, whose key usage lacks keyCertSign")]
    MayNotSign(String),
    #[error("has more authorities below {0:?} than the path length of that allows")]
    PathTooLong(String),
    #[error("has a name that the name constraints of {0:?} do not allow")]
    NameNotAllowed(String),
    #[error("does not meet the certificate policies of its chain")]
    Policy,
    #[error("depends on {0:?}, which has the unknown critical extension {1}")]
    UnknownExtension(String, String),
    #[error("is not meant for this use: its {0} lacks {1}")]
    WrongUsage(&'static str, &'static str),
    #[error(
        "is for another host than {0:?} (it names {1:?}); connect by one of its names, or set \
         ssl.endpoint.identification.algorithm to nothing"
    )]
    WrongHost(String, Vec<String>),
    #[error("depends on {0:?}, which has been revoked")]
    Revoked(String),
    #[error("cannot be checked: ssl.crl.location has no list for it that is signed by {0:?}")]
    NoRevocationList(String),
    #[error("cannot be checked: the list of {0:?} in ssl.crl.location is past its next update")]
    StaleRevocationList(String),
}
