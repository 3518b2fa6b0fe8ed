//! The flags that every start of Chromium gets.

pub const FLAGS: &[&str] = &[
    // The pod is the boundary: Chromium's own sandbox needs privileges that a restricted pod lacks.
    "--no-sandbox",
    "--test-type",
    // A page's frames then share its process, which saves memory and lets one session see them all.
    "--disable-site-isolation-trials",
    // It outlives its last window, and so do its logins and its clients' connections.
    "--keep-alive-for-test",
    "--start-maximized",
    "--no-first-run",
    "--no-default-browser-check",
    "--hide-crash-restore-bubble",
    "--disable-search-engine-choice-screen",
    "--disable-hang-monitor",
    "--disable-prompt-on-repost",
    "--disable-popup-blocking",
    "--disable-back-forward-cache",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-ipc-flooding-protection",
    "--disable-blink-features=AutomationControlled",
    "--allow-pre-commit-input",
    "--enable-unsafe-swiftshader",
    "--force-color-profile=srgb",
    "--password-store=basic",
    "--disk-cache-size=134217728",
    // No background network traffic.
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-client-side-phishing-detection",
    "--disable-component-extensions-with-background-pages",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-domain-reliability",
    "--disable-field-trial-config",
    "--disable-sync",
    "--metrics-recording-only",
    "--no-pings",
    // These services have no switch. Chromium refuses port 1 before it opens a socket.
    // It gives the first host a process of its own, so that must be one that no page uses.
    "--gaia-url=http://127.1.1.1:1",
    "--gcm-checkin-url=http://127.1.1.1:1",
    "--component-updater=url-source=http://127.1.1.1:1",
];

pub const DISABLED_FEATURES: &[&str] = &[
    // Background network traffic.
    "AimEnabled",
    "AimServerEligibilityEnabled",
    "AutofillServerCommunication",
    "DialMediaRouteProvider",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
    "Translate",
    // Losing the logins with the last window.
    "DestroyProfileOnBrowserClose",
    // More processes.
    "IsolateSandboxedIframes",
    "OriginKeyedProcessesByDefault",
    "SiteIsolationForCrossOriginOpenerPolicy",
    "SiteIsolationForOAuthSites",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    // Input that is lost because it comes before a new page's first frame.
    "DropInputEventsWhilePaintHolding",
    // A page other than the one asked for.
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "PaintHolding",
    "Prerender2",
];
