use super::jaas::JaasError;
use super::*;

fn parse(text: &str) -> Result<Jaas, JaasError> {
    Jaas::parse(text, |name| (name == "set").then(|| "filled".into()))
}

fn value_of(option: &str) -> String {
    let jaas = parse(&format!("Server {{ x.DigestLoginModule required {option}; }};")).unwrap();
    jaas.section("Server").unwrap().password_options().unwrap()["key"].to_owned()
}

#[test]
fn jaas_values_are_read_as_java_reads_them() {
    for (option, value) in [
        ("key=bare-word_1.$*", "bare-word_1.$*"),
        (r#""key" = "a \"b\" \\ // /* ; }""#, r#"a "b" \ // /* ; }"#),
        (r#"key="\101\t\q\477\u00e9""#, "A\tq'7u00e9"),
        (r#"key="${set}${/}x${{set}}${open""#, "filled/x${{set}}${open"),
        ("key=first /* key=no\n*/ key=\"pässword\" // key=no\n # key=no\n", "pässword"),
        ("\r\n\u{a0}key\t=\r\"\"", ""),
    ] {
        assert_eq!(value_of(option), value, "{option}");
    }
}

#[test]
fn jaas_errors_give_the_line_and_no_word_of_the_file() {
    for (body, cause) in [
        ("user_a=\"hunter2\n;};", "line 3: a quote is not closed"),
        ("user_a=\"hunter2\"\n};", "line 4: expected an option, or ;"),
        ("user_a=x;\nuser_b=\"hunter2\";};", "line 4: expected a class and then required"),
        ("user_a=\"hunter2\";}\n\n", "line 3: expected ; after the }"),
        ("user_a=“hunter2”;};", "line 3: only straight double quotes"),
        ("user_a=hunter2/x\n;};", "line 3: punctuation"),
        ("user_a=hunter2#x\n;};", "line 3: punctuation"),
        ("user_a=my hunter2;};", "line 3: expected ="),
        ("user_a=\"${hunter2}\";};", "line 3: a ${…} names a property"),
        ("user_a=\"hunter2\u{fffd}\";};", "line 3: this is not UTF-8"),
        ("/* hunter2\n\n", "line 3: a /* comment is never closed"),
        (";};\nServer {};", "line 4: an earlier section"),
    ] {
        let error = parse(&format!("Server {{\r\n M required\r\n{body}")).err().unwrap().to_string();
        assert!(error.starts_with(cause) && !error.contains("hunter2"), "{body}: {error}");
    }
}

#[test]
fn expanded_properties_have_a_size_limit() {
    let text = format!("A {{ M required key=\"{}\"; }};", "${x}".repeat(20));
    let error = Jaas::parse(&text, |_| Some("x".repeat(1 << 20))).err().unwrap();
    assert!(error.to_string().contains("16 MiB"));
}

fn naming(rules: &str, remove_host: bool, remove_realm: bool) -> Naming {
    Naming {
        rules: NameRules::parse(rules).unwrap(),
        default_realm: Some("HOME".into()),
        remove_host,
        remove_realm,
    }
}

#[test]
fn the_host_and_realm_are_removed_only_from_names_that_a_rule_covers() {
    assert_eq!(naming("DEFAULT", false, false).identity("hbase/h1@HOME"), "hbase/h1@HOME");
    assert_eq!(naming("DEFAULT", true, false).identity("hbase/h1@HOME"), "hbase@HOME");
    assert_eq!(naming("DEFAULT", false, true).identity("hbase/h1@HOME"), "hbase/h1");
    let short = naming("DEFAULT", true, true);
    assert_eq!(short.identity("hbase/h1@HOME"), "hbase");
    for whole in ["hbase/h1@AWAY", "hbase/h1/x@HOME", r"hbase\/h1@HOME", "a@b@HOME", "plain/name"] {
        assert_eq!(short.identity(whole), whole);
    }
}

#[test]
fn the_first_auth_to_local_rule_that_matches_applies() {
    let rules = r"RULE:[2:$1@$0](rs@.*WAY)s/.*/hbase/ RULE:[1:$1@$0](.*@AWAY)s/(.)(.*)@.*/$2_$1/
        RULE:[2:$2;$1](admin;.*)s/[aeiou;]//gRULE:[1:$1@$0](.*@RAW) DEFAULT";
    let naming = naming(rules, true, true);
    for (name, identity) in [
        ("rs/h1@AWAY", "hbase"),
        ("xrs/h1@AWAY", "xrs/h1@AWAY"),
        ("joe@AWAY", "oe_j"),
        ("joe/admin@HOME", "dmnj"),
        ("joe@RAW", "joe@RAW"),
        ("joe@HOME", "joe"),
    ] {
        assert_eq!(naming.identity(name), identity);
    }
    for bad in ["DEFAULT RULE:[1:$2]", "DEFAULT RULE:[1:$1]([)", "DEFAULT RULE:[1:$1]s/a/$1/", "DEFAULT /L"] {
        assert!(NameRules::parse(bad).err().unwrap().starts_with("rule 2 "), "{bad}");
    }
}

/// Each identity is what Java 17's `replaceFirst` or `replaceAll` gives.
#[test]
fn auth_to_local_patterns_mean_what_they_mean_in_java() {
    for (rule, name, identity) in [
        (r"[1:$1@$0](.*@\QA.B\E$)s/@\QA.B\E$//", "joe@A.B", "joe"),
        (r"[1:$1@$0](.*@\QA.B)s/@.*//", "joe@AxB", "joe@AxB"),
        (r"[1:$1](\p{Lower}+\d\P{Alpha})s/\p{Punct}/x/", "joe1_@R", "joe1x"),
        (r"[1:$1](\w+)s/j/J/", "jöe@R", "jöe@R"),
        (r"[1:$1](\p{IsLatin}+)s/\p{javaLowerCase}/J/", "jöe@R", "Jöe"),
        (r"[1:$1]s/[\w-.&&[^o]]//g", "j.o-e@R", "o"),
        (r"[1:$1]s/[[:alpha:]]//g", "pa:ul@R", "u"),
        (r"[1:$1]s/\<\0101\h\cA?/x/", "<A b@R", "xb"),
        (r"[1:$1](.*+e)s/j/J/", "joe@R", "joe@R"),
        (r"[1:$1]s/(?<=j)o(?!x)/0/", "joe@R", "j0e"),
        (r"[1:$1]s/(?iu)(?<twice>O)\k<twice>/${twice}$10/", "jooe@R", "joo0e"),
        (r"[1:$1]s/.*/x/g", "joe@R", "xx"),
        (r"[1:$0\$1]", "joe@R", r"R\joe"),
    ] {
        assert_eq!(naming(&format!("RULE:{rule}"), true, true).identity(name), identity, "{rule}");
    }
}

#[test]
fn a_property_may_not_leave_a_password_empty() {
    let error = Jaas::parse("A { M required user_a=\"${x}\"; };", |_| Some(String::new())).err().unwrap();
    assert!(error.to_string().contains("leaves a value empty"));
}
