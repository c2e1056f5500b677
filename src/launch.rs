//! How each known agent program is told about valetkey.
