use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};
use http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use http::{HeaderValue, Request, StatusCode};
use reqwest::cookie::CookieStore;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::jar::SiteJar;
use super::*;
use crate::load::LONGEST_BODY;
use crate::model::secrets::Known;

const LOGIN: &str = "sessions = 1\n[[step]]\nrequest = 'POST /login'";
const STEPS: &str = r#"
    sessions = 1
    header = ["Authorization: Bearer {token}"]
    [[step]]
    request = "GET /form"
    keep = { csrf = { input = "csrf" } }
    [[step]]
    request = "POST /api/login?t={csrf}"
    form = { user = "ann{session}", csrf = "{csrf}" }
    keep = { token = { json = "data.0.token" } }
    [[step]]
    request = "PUT /second"
    header = ["X-Csrf: {cookie.XSRF}"]
    json = { proof = ["{csrf}"], remember = true }
    status = 303
"#;

/// A site on loopback that notes what it is asked.
struct Site {
    address: SocketAddr,
    asked: Arc<Mutex<Vec<Request<String>>>>,
    _server: AbortOnDropHandle<()>,
}

impl Site {
    async fn serve(answer: impl Fn(&Request<String>) -> Response + Send + Sync + 'static) -> Self {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::new((answer, asked.clone()));
        Self::route(
            Router::new().fallback(async move |head: http::request::Parts, body: String| {
                let (answer, asked) = &*shared;
                let request = Request::from_parts(head, body);
                asked.lock().unwrap().push(request.clone());
                answer(&request)
            }),
            asked,
        )
        .await
    }

    async fn route(router: Router, asked: Arc<Mutex<Vec<Request<String>>>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { address, asked, _server: AbortOnDropHandle::new(server) }
    }

    fn paths(&self) -> Vec<String> {
        self.asked.lock().unwrap().iter().map(|request| request.uri().to_string()).collect()
    }

    async fn crawl(&self, sign_in: Option<&str>) -> Crawled {
        crawl(self.address, &HeaderMap::new(), sign_in.map(steps).as_ref(), &[]).await.unwrap()
    }

    async fn crawl_within(&self, bounds: Bounds) -> Crawled {
        let destination = Destination::new(self.address, &HeaderMap::new());
        let from = vec![PathAndQuery::from_static("/")];
        Crawl { destination, sign_in: None, from, bounds }.run().await.unwrap()
    }
}

fn steps(text: &str) -> SignIn {
    toml::from_str(text).unwrap()
}

fn headers(pairs: &[(&'static str, &'static str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value))).collect()
}

fn with_cookies(lines: &[&str], answer: impl IntoResponse) -> Response {
    (AppendHeaders(lines.iter().map(|line| (SET_COOKIE, *line))), answer).into_response()
}

fn typed(content_type: &'static str, body: impl Into<String>) -> Response {
    ([(CONTENT_TYPE, content_type)], body.into()).into_response()
}

fn linking(targets: impl IntoIterator<Item = impl std::fmt::Display>) -> Response {
    let links: String = targets.into_iter().map(|target| format!("<a href='{target}'>more</a>")).collect();
    Html(links).into_response()
}

fn pages(crawled: &Crawled) -> Vec<&str> {
    crawled.pages.iter().map(PathAndQuery::as_str).collect()
}

#[tokio::test]
async fn values_and_cookies_pass_from_each_answer_to_later_requests() {
    let site = Site::serve(|request| match request.uri().path() {
        "/form" => with_cookies(
            &["XSRF=a+b%3D; Secure; Path=/; Domain=.shop.example", "old=1"],
            r#"<!-- <input name=csrf value=old> --><INPUT value='a&amp;"b' name=csrf>"#,
        ),
        "/api/login" => with_cookies(&["old=x; Max-Age=0", "id=7"], r#"{"data":[{"token":"t"}]}"#),
        _ => Redirect::to("/never").into_response(),
    })
    .await;
    let given = headers(&[("cookie", "theme=dark"), ("host", "shop.example"), ("accept-encoding", "br")]);
    let (sessions, signed) = sign_in(site.address, &given, &steps(STEPS)).await;

    assert_eq!(signed, Ok(()));
    assert_eq!(site.paths(), ["/form", "/api/login?t=a%26%22b", "/second"]);
    let asked = site.asked.lock().unwrap();
    assert_eq!(asked[1].body(), "csrf=a%26%22b&user=ann1");
    assert_eq!(Vec::from_iter(asked[1].headers().get_all(COOKIE)), ["theme=dark; XSRF=a+b%3D; old=1"]);
    assert_eq!(asked[1].headers()["host"], "shop.example");
    assert_eq!(asked[1].headers()["accept-encoding"], "gzip");
    assert_eq!(asked[2].body(), r#"{"proof":["a&\"b"],"remember":true}"#);
    assert_eq!(asked[2].headers()["x-csrf"], "a+b=");
    let expected = headers(&[("authorization", "Bearer t"), ("cookie", "XSRF=a+b%3D; id=7")]);
    assert_eq!(sessions[0].headers("/top"), expected);
    assert_eq!(sessions[0].secrets, ["1", "a+b%3D", "a&\"b", "7", "x", "t"]);
}

#[test]
fn a_cookie_is_sent_everywhere_until_it_is_deleted_and_the_nearest_path_wins() {
    let jar = SiteJar::default();
    let lines = [
        "a=1",
        "b=2",
        "c=3; Path=/",
        "c=4; path=/admin/",
        "a=deleted; expires=Thu, 01-Jan-1970 00:00:01 GMT",
        "b=x; Max-Age=-1",
        "c=; Path=/old; Max-Age=0",
        "d=4; Expires=Wed, 21 Oct 2015 07:28:00 GMT",
        "e=\"5\"; Path=/elsewhere",
    ];
    let lines = lines.map(HeaderValue::from_static);
    jar.set_cookies(&mut lines.iter(), &"http://127.0.0.1/login".parse().unwrap());
    assert_eq!(jar.header("/administer").unwrap(), "c=3; e=\"5\"");
    assert_eq!(jar.header("/admin/users").unwrap(), "c=4; e=\"5\"");
    assert_eq!(jar.value("e").unwrap(), "5");
    assert_eq!(jar.value("a").unwrap_err(), "no cookie `a` was set, only [c, e]");
}

#[test]
fn a_value_that_no_earlier_step_keeps_is_refused_beforehand() {
    steps(STEPS).check(&mut Known::default()).unwrap();
    let early = steps(&STEPS.replace("GET /form", "GET /form?t={token}"));
    let why = early.check(&mut Known::default()).unwrap_err();
    assert!(why.starts_with("sign-in step 1: there is no {token}"), "{why}");
}

#[tokio::test]
async fn a_failed_step_shows_the_start_of_its_answer_and_keeps_its_secrets() {
    let site = Site::serve(|_| {
        let page = "<style>p {}</style><h1>Wrong\n password</h1>correct horse, try 0123456789abcdef";
        let page = format!("{page}{}", " again".repeat(100));
        with_cookies(&["id=given"], (StatusCode::FORBIDDEN, Html(page)))
    })
    .await;
    let login = steps(&format!("{LOGIN}\nform = {{ password = 'correct horse' }}"));
    let (sessions, signed) = sign_in(site.address, &HeaderMap::new(), &login).await;
    let said = format!("Wrong password ***, try *** {}…", "again ".repeat(28));
    let why = format!("sign-in step 1 failed: it was answered with status 403. The answer begins: {said}");
    assert_eq!(signed, Err(why));
    assert_eq!(sessions[0].secrets, ["given"]);
}

#[tokio::test]
async fn sessions_are_apart_and_in_order_and_two_sign_in_at_once() {
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let login = async |form: String| {
        MOST.fetch_max(INSIDE.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        tokio::time::sleep(Duration::from_millis(30)).await;
        INSIDE.fetch_sub(1, Ordering::SeqCst);
        with_cookies(&[&form], ())
    };
    let site = Site::route(Router::new().fallback(login), Arc::default()).await;
    let login = steps("sessions = 5\n[[step]]\nrequest = 'POST /login'\nform = { id = '{session}' }");
    let (sessions, _) = sign_in(site.address, &HeaderMap::new(), &login).await;
    let cookies: Vec<_> = sessions.iter().map(|session| session.headers("/")[COOKIE].clone()).collect();
    assert_eq!(cookies, ["id=1", "id=2", "id=3", "id=4", "id=5"]);
    assert!(MOST.load(Ordering::SeqCst) <= 2);
}

#[tokio::test]
async fn only_the_sites_own_harmless_links_are_followed() {
    let elsewhere = Site::serve(|_| "".into_response()).await;
    let home = format!(
        r##"<a href="/moved#part">a</a> <a href="#top">b</a> <a href="http://{}/configured">c</a>
        <a href="https://SHOP.invalid/named?a=1&amp;b=2">d</a> <a href="//other.invalid/foreign">e</a>
        <a href="mailto:ann@shop.invalid">f</a> <a href="/app.css">g</a> <a href="/hidden" rel="me nofollow">h</a>
        <a href="/api" data-method="delete">Delete</a> <a href="/api">i</a> <a href="/log_off">j</a>
        <a href="/wiki?action=purge">k</a> <a href="/exit"><i></i></a> <a href="/exit"><b>Sign</b> out</a>
        <a href="/bin"><img alt="Remove"></a> <script>"<a href='/script'>"</script>
        <a href="/picture">l</a> <a href="/missing">m</a> <a href="/huge">n</a> <a href="/away">o</a>"##,
        elsewhere.address
    );
    let site = Site::serve(move |request| match request.uri().path() {
        "/" => Html(home.clone()).into_response(),
        "/moved" => Redirect::to("docs/").into_response(),
        "/away" => Redirect::to("http://other.invalid/foreign").into_response(),
        "/docs/" => Html("<a href='intro'>a</a><base href='/manual/'>").into_response(),
        "/api" => typed(
            "application/json",
            r#"{"next":["/feed"],"deleteUrl":"/x","pay":{"href":"/y","method":"POST"},"note":"/ or not"}"#,
        ),
        "/feed" => typed("application/atom+xml; charset=utf-8", "<feed/>"),
        "/picture" => typed("image/svg+xml", "<svg/>"),
        "/missing" => (StatusCode::NOT_FOUND, linking(["/from-an-error"])).into_response(),
        "/huge" => typed("text/plain", "x".repeat(LONGEST_BODY + 1)),
        _ => "text".into_response(),
    })
    .await;
    let crawled = crawl(site.address, &headers(&[("host", "shop.invalid:8000")]), None, &[]).await.unwrap();

    let found = ["/", "/manual/intro", "/configured", "/named?a=1&b=2", "/api", "/docs/", "/feed"];
    assert_eq!(BTreeSet::from_iter(pages(&crawled)), found.into());
    assert_eq!(crawled.stopped_by, None);
    let mut others = site.paths();
    others.retain(|path| !found.contains(&path.as_str()));
    assert_eq!(others, ["/moved", "/picture", "/missing", "/huge", "/away"]);
    assert_eq!(elsewhere.paths().len(), 0);
}

/// A calendar and a wiki without end, and one page behind another.
fn endless(request: &Request<String>) -> Response {
    match request.uri().path() {
        "/" => {
            let days = (0..300).map(|day| format!("/day/{day}"));
            let articles = (1..300).map(|length| format!("/wiki/{}", "a".repeat(length)));
            linking(days.chain(articles).chain(["/about".into()]))
        }
        "/about" => linking(["/about/team"]),
        _ => "text".into_response(),
    }
}

#[tokio::test]
async fn new_kinds_of_page_come_before_more_of_one_kind() {
    let crawled = Site::serve(endless).await.crawl(None).await;
    assert_eq!(pages(&crawled)[..6], ["/", "/day/0", "/wiki/a", "/about", "/about/team", "/wiki/aa"]);
    assert_eq!(crawled.pages.len(), 100);
    assert_eq!(crawled.stopped_by, Some("its limit of 100 pages"));
}

#[tokio::test]
async fn a_crawl_keeps_its_pages_when_its_requests_or_its_time_run_out() {
    let site = Site::serve(endless).await;
    let crawled = site.crawl_within(Bounds { requests: 3, ..Bounds::STATED }).await;
    assert_eq!(site.paths(), pages(&crawled));
    assert_eq!(crawled.pages.len(), 3);
    assert_eq!(crawled.stopped_by, Some("its limit of 500 requests"));

    let silent = Site::route(Router::new().fallback(std::future::pending::<()>), Arc::default()).await;
    let crawled = silent.crawl_within(Bounds { time: Duration::from_millis(50), ..Bounds::STATED }).await;
    assert_eq!(crawled.stopped_by, Some("its limit of 60 s"));
}

/// `/bye` ends the session, with `farewell` as its cookies. Only a member gets the `private` pages.
async fn club(private: &'static [&str], farewell: &'static [&str]) -> Site {
    let sessions = Mutex::new(Vec::<bool>::new());
    Site::serve(move |request| {
        let mut sessions = sessions.lock().unwrap();
        let cookies = request.headers().get(COOKIE).map_or("", |cookies| cookies.to_str().unwrap());
        let id = cookies.split("; ").find_map(|cookie| cookie.strip_prefix("id=member-")?.parse().ok());
        let id = id.filter(|id: &usize| sessions[*id]);
        match request.uri().path() {
            "/login" => {
                sessions.push(true);
                with_cookies(&[&format!("id=member-{}", sessions.len() - 1), "flash=hello"], ())
            }
            path if private.contains(&path) && id.is_none() => Redirect::to("/login").into_response(),
            "/" => linking(["/news", "/bye", "/help", "/account"]),
            "/news" => with_cookies(&["flash=; Max-Age=0"], "news"),
            "/bye" => {
                id.into_iter().for_each(|id| sessions[id] = false);
                with_cookies(farewell, "goodbye")
            }
            _ => "text".into_response(),
        }
    })
    .await
}

#[tokio::test]
async fn a_link_that_ends_the_session_is_left_out_and_the_crawl_goes_on() {
    let clubs: [(&[&str], &[&str], usize); 4] = [
        (&["/", "/account"], &[], 2),
        (&["/bye", "/account"], &[], 2),
        (&[], &["id=; Max-Age=0"], 2),
        // Nothing shows the loss until a later page is refused.
        (&["/account"], &[], 3),
    ];
    for (private, farewell, sign_ins) in clubs {
        let site = club(private, farewell).await;
        let crawled = site.crawl(Some(LOGIN)).await;
        assert_eq!(pages(&crawled), ["/", "/news", "/help", "/account"], "{private:?}");
        assert_eq!(site.paths().iter().filter(|path| *path == "/login").count(), sign_ins, "{private:?}");
        assert!((0..sign_ins).all(|id| crawled.secrets.contains(&format!("member-{id}"))));
    }
}

#[tokio::test]
async fn a_crawl_that_cannot_sign_in_says_why() {
    let site = Site::serve(|_| StatusCode::UNAUTHORIZED.into_response()).await;
    let why = crawl(site.address, &HeaderMap::new(), Some(&steps(LOGIN)), &[]).await.unwrap_err();
    assert_eq!(why, "sign-in step 1 failed: it was answered with status 401");
    assert_eq!(site.asked.lock().unwrap()[0].headers()["content-length"], "0");
}
