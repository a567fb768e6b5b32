//! Everything that Forecourt knows about running PHP-FPM and WordPress, apart from the `php` key (in
//! `forecourt_config`) and the profiles. Speaking FastCGI and finding scripts are the server's work.

pub mod fpm;
mod program;
pub mod sandbox;

pub mod wordpress {
    //! Setting WordPress up, and finding its database. The PHP files in this directory run inside WordPress.

    mod cli_plugin;
    pub mod database;
    pub mod init;
    mod network;
    pub(crate) mod scripts;
}
