title: Run Key Points Into A User Profile
id: c52a9e73-94b8-41d7-8e2f-6a0b3c4d5e19
status: test
description: A program in a user's profile was set to start at sign-in.
tags:
    - attack.persistence
    - attack.t1547.001
logsource:
    category: registry_set
    product: windows
detection:
    selection:
        TargetObject|contains: '\CurrentVersion\Run\'
        Details|contains: '\AppData\'
    condition: selection
falsepositives:
    - Applications that install for one user
level: medium
