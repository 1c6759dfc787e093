//! Seeded property tests of the parsers that several layers share. A private one has its own beside it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::gpu::model;
use crate::guest::keys::KeyPair;
use crate::guest::{console, scripts};
use crate::host::files::decode;
use crate::model::ssh_key::parse_public_keys;
use crate::model::user_data;
use crate::policy::gpu_choice::matching;
use crate::session::transfer::{Location, inside};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Any text, but rich in the `pieces` that a parser looks for.
pub fn text_with(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![4 => prop::sample::select(pieces).prop_map(String::from), 1 => "[0-9]{1,20}", 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(piece, 0..12).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_key_survives_whatever_surrounds_it(comment in "[^\r\n]{0,30}", blanks in "[ \t]{1,3}") {
        static KEY: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| KeyPair::generate().unwrap().public);
        let keys = parse_public_keys(&format!("# mine\r\n{}{blanks}{comment}\r\n", KEY.replace(' ', &blanks))).unwrap();
        prop_assert!(keys.len() == 1 && keys[0].starts_with(&*KEY) && !keys[0].contains(char::is_control));
    }

    #[test]
    fn what_is_no_key_is_never_taken_for_one(text in text_with(&["ssh-ed25519 ", "AAAA", "\n", "---- BEGIN SSH2 PUBLIC KEY ----", ":", "\\", "----"])) {
        prop_assert!(parse_public_keys(&text).is_err());
    }

    #[test]
    fn boots_are_the_whole_log_and_a_panic_is_one_line(log in text_with(&["\n", "] Linux version ", "BdsDxe: loading ", console::POWER_ON, "Kernel panic - not syncing"])) {
        prop_assert_eq!(console::boots(log.as_bytes()).concat(), log.as_bytes());
        prop_assert!(console::last_panic(log.as_bytes()).is_none_or(|words| !words.contains(char::is_control)));
    }

    #[test]
    fn user_data_is_judged_the_same_however_it_was_saved(body in text_with(&["users", "runcmd", ": ", "\n", "- ", "[", "]", "{", "&a ", "*a", "\""])) {
        let clean = format!("#cloud-config\n{}", body.replace('\r', ""));
let verdict = |text: &str| user_data::check(text).map_err(|error| error.to_string());
        prop_assert_eq!(verdict(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), verdict(&clean));
    }

    #[test]
    fn text_is_read_as_its_mark_says_and_is_never_guessed_at(text in "([a-zé€ ]{1,8}\n){0,4}") {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for saved in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            prop_assert_eq!(decode(&saved).unwrap(), &marked[3..]);
        }
        prop_assert!(decode(&[b"\xe9 ", text.as_bytes()].concat()).is_err());
    }

    #[test]
    fn a_bundle_reads_back_as_it_was_read(text in text_with(&["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----", "\r\n", "AAAA"])) {
        let once = crate::host::web::certificates(&text);
        prop_assert_eq!(crate::host::web::certificates(&once.join("\n")), once);
    }

    #[test]
    fn a_trace_never_panics_its_reader_or_the_planner(rows in text_with(&[",", ";", "\n", "a,0,8,60\n", "b,9,4,", "c,", ",1,1\n", "-", "\"", " "])) {
        if let Ok(rows) = crate::simulation::trace::parse(&format!("id,submit,gpus,lease\n{rows}")) {
            let nodes = vec![crate::simulation::Nodes { count: 2, gpus_each: 8, model: String::new() }];
        let pool = crate::simulation::Pool { nodes, ..Default::default() };
            for (row, outcome) in rows.iter().zip(crate::simulation::replay(&rows, &pool).outcomes) {
                prop_assert_eq!(outcome.start.is_some_and(|start| start >= row.submit), row.gpus <= 8);
            }
        }
    }

    #[test]
    fn a_pci_id_reads_back(text in text_with(&["10de", "2330", ":", "+", "F"])) {
        prop_assert!(model::PciId::parse(&text).is_none_or(|id| id.to_string() == text.to_lowercase()));
    }

    #[test]
    fn a_resource_that_is_a_gpu_is_found_by_its_own_name(name in text_with(&["GH100", "H100", "_", "-", "2330", "pgpu", "NVSWITCH"])) {
        let resource = format!("nvidia.com/{name}");
        if let model::Resource::Gpu(gpus) = model::classify(&resource, &[]) {
            prop_assert_eq!(matching(&resource, &[&gpus]), [&gpus]);
        }
    }

    #[test]
    fn a_model_is_matched_whatever_its_case(wanted in "(h100|a10|sxm|80gb|pcie|[-_ :]|[a-z0-9]){0,5}") {
        let models = ["GH100_H100_SXM5_80GB", "GH100_H100_PCIE", "GA102GL_A10"].map(|name| match model::classify(&format!("nvidia.com/{name}"), &[]) {
            model::Resource::Gpu(gpus) => gpus,
            other => panic!("{other:?}"),
        });
        prop_assert_eq!(matching(&wanted, &models.each_ref()), matching(&wanted.to_uppercase(), &models.each_ref()));
    }

    #[test]
    fn a_path_in_a_guest_is_never_an_option(path in text_with(&["-", "/", "~/", "guest:", "."])) {
        let place = format!("guest:{path}").parse();
        prop_assert!(matches!(place, Ok(Location::Guest(path)) if path.starts_with('/') || path.starts_with("./")));
    }

    #[test]
    fn a_quoted_word_is_one_word(text in text_with(&["'", "\"", "\\", " ", "\n", "$(", "`"])) {
        prop_assert_eq!(shlex::split(&scripts::quote(&text)), Some(vec![text.replace('\0', "")]));
    }

    #[test]
    fn a_path_inside_stays_inside(text in text_with(&["/", ".", "..", "a"])) {
        prop_assert!(inside(text.as_ref()).is_none_or(|path| path.is_relative() && path.iter().all(|part| part != "..")));
    }
}

#[test]
fn user_data_may_hold_a_gzipped_file() {
    user_data::check(
        "#cloud-config\nwrite_files:\n- {path: /a, encoding: gzip, content: !!binary H4sIAAAA}\n",
    )
    .unwrap();
}
