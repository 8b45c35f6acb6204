//! Values that resemble secrets, but that the model needs.

use super::*;

#[test]
fn password_that_is_the_project_name_is_redacted_only_after_its_name() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "POSTGRES_PASSWORD=acme-shop\n");
    env.write_file("apps/acme-shop/main.js", "start('acme-shop')");
    let calls = [build_bash_tool_call("ls apps; grep -r acme --exclude-dir=.git . | sort")];
    let expected =
        format!("acme-shop\n./.env:POSTGRES_PASSWORD={PLACEHOLDER}\n./apps/acme-shop/main.js:start('acme-shop')");
    assert_eq!(env.run_scripted_turn(&[], calls).1, [expected]);
}

#[test]
fn password_does_not_match_inside_a_longer_word() {
    let mut env = TestEnvironment::new();
    env.write_file(".env", "PASSWORD=pass\nDB_PASSWORD=drag\n");
    let text = "PASSWORD=password DB_PASSWORD=dragged drag";
    assert_eq!(read_as_model(&mut env, text), format!("1\t{text}"));
}

#[test]
fn values_of_a_test_environment_remain_editable_in_tests() {
    let mut env = TestEnvironment::new();
    env.write_file(".env.test", "API_KEY=test-api-key\nTIKTOKEN=cl100k_base\nJWT_SECRET=blue-heron\n");
    let source = "call('test-api-key', 'cl100k_base', 'blue-heron')";
    env.write_file("api.test.js", source);
    let calls = [build_read_tool_call("api.test.js"), build_edit_tool_call("api.test.js", source, "call()")];
    assert_eq!(env.run_scripted_turn(&["--edits"], calls).1[0], format!("1\t{source}"));
    assert_eq!(env.read_file("api.test.js"), "call()");
}

#[test]
fn digests_identifiers_and_code_are_not_redacted() {
    let mut env = TestEnvironment::new();
    let (random, digest) = (generate_token(0, 40), format!("{:032x}", create_seeded_rng().u128(..)));
    env.write_file(
        "compose.yaml",
        format!("services:\n  a:\n    image: a@sha256:{digest}\n    secrets: [db_password]"),
    );
    env.write_file(".env", format!("TENANT_ID={digest}\nNEXT_PUBLIC_KEY={random}"));
    let lines = [
        format!("checksum = \"{digest}\""),
        format!("\"integrity\": \"sha512-{random}\""),
        format!("\"NextToken\": \"{random}\""),
        format!("public_key = \"{random}\""),
        format!("-----BEGIN CERTIFICATE-----{random}-----END CERTIFICATE-----"),
        "const marker = '-----BEGIN PRIVATE KEY-----';".into(),
        "password = request.form.password2; secrets: [db_password]".into(),
        "arn:aws:secretsmanager:eu-west-1:123456789012:secret:OrdersDatabase-d4e5f6".into(),
        "api_key = getApiKeyFromEnvironmentOrDefault".into(),
        "+SECRET_KEY=env('SECRET_KEY')".into(),
        "+API_KEY=your-openai-key".into(),
        "DATABASE_URL=postgres://user:password@localhost/app".into(),
        "postgres://app:${DB_PASSWORD}@db/app".into(),
        format!("ghp_{}", "x".repeat(36)),
        "task-scheduler-configuration-for-the-background-workers".into(),
    ];
    assert_not_contains(&read_as_model(&mut env, &lines.join("\n")), PLACEHOLDER);
}
