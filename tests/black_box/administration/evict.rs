//! Naming the client to evict.

use nfs4_client::{Client, ClientOptions, Result};
use nfs4_tests::{Server, ask};

use super::id;

async fn connect(server: &Server, names: &[&'static str]) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for name in names {
        let options = ClientOptions::minor(1).named(name.as_bytes());
        clients.push(Client::connect(server.address(), options).await?);
    }
    Ok(clients)
}

#[tokio::test]
async fn a_host_name_wins_over_being_part_of_another() -> Result<()> {
    let server = Server::start();
    let cases = [
        ("build-1", "Linux NFSv4.2 build-1"),
        ("Legacy", "Linux NFSv4.0 legacy/10.0.0.5"),
        ("db", "Linux NFSv4.1 4f1c/db.example.com"),
        ("Linux NFSv4.2 build-10", "Linux NFSv4.2 build-10"),
        ("egacy-d", "Linux NFSv4.2 legacy-db"),
        ("build", "Linux NFSv4.2 build-100"),
    ];
    let clients = connect(&server, &cases.map(|it| it.1)).await?;
    for ((wanted, name), client) in cases.iter().zip(&clients) {
        let (code, output, errors) = ask(&server, &["evict", wanted]);
        let expected = format!("Evicted {} ({name})\n", id(client));
        assert_eq!((code, output), (0, expected), "{errors}");
        assert!(client.renew().await.is_err());
    }
    Ok(())
}

#[tokio::test]
async fn what_fits_several_or_none_evicts_nobody() -> Result<()> {
    let server = Server::start();
    let names = ["Linux NFSv4.2 build-1", "Linux NFSv4.0 build-2/10.0.0.5"];
    let clients = connect(&server, &names).await?;
    let (code, _, errors) = ask(&server, &["evict", "build"]);
    assert_eq!((code, errors.lines().count()), (1, 1));
    for (client, name) in clients.iter().zip(names) {
        assert!(
            errors.contains(&format!("{} ({name}", id(client))),
            "{errors}"
        );
    }
    // The address in a 4.0 client's name is the server's.
    for (wanted, phrase) in [
        ("", "give the ID"),
        (" ", "give the ID"),
        ("web", "`web`"),
        ("10.0.0.5", "no client"),
    ] {
        let (code, _, errors) = ask(&server, &["evict", wanted]);
        assert!(code == 1 && errors.contains(phrase), "{errors}");
    }
    for client in clients {
        client.renew().await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_version_and_the_server_s_address_in_a_name_fit_nothing() -> Result<()> {
    let server = Server::start();
    let names = [
        "Linux NFSv4.2 build-10",
        "Linux NFSv4.0 legacy/10.0.0.5",
        "Linux NFSv4.0 4f1c/old/fd00::10",
    ];
    let clients = connect(&server, &names).await?;
    for wanted in ["10.0.0", "fd00", "NFSv4.2", "linux"] {
        let (code, _, errors) = ask(&server, &["evict", wanted]);
        assert!(code == 1 && errors.contains("no client"), "{errors}");
    }
    let (_, output, errors) = ask(&server, &["evict", "10"]);
    assert!(output.contains(names[0]), "{output}{errors}");
    for client in &clients[1..] {
        client.renew().await?;
    }
    Ok(())
}
