pub(crate) use crate::disk::system as disk;
