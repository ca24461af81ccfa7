//! The secrets that a server holds are kept out of tools' results, with no code to say so.

use conatus_core::tool::Secret;
use conatus_server::{Slack, Token, Webhook};

#[test]
fn tokens_webhooks_and_slack_apps_conceal_their_secrets() {
    let _token = Token::new("concealed-api-1").unwrap();
    let _github = Webhook::github("github", "concealed-github-2\n").unwrap();
    let _standard = Webhook::standard("standard", "whsec_Y29uY2VhbGVkLTM=").unwrap();
    let slack = Slack::new("xoxb-concealed-4")
        .unwrap()
        .app_token("xapp-concealed-5")
        .unwrap();
    let _slack = slack.signing_secret("concealed-signing-6").unwrap();
    for secret in [
        "concealed-api-1",
        "concealed-github-2",
        "Y29uY2VhbGVkLTM",
        "xoxb-concealed-4",
        "xapp-concealed-5",
        "concealed-signing-6",
    ] {
        assert_eq!(Secret::conceal_all(secret), "[redacted]");
    }
}
