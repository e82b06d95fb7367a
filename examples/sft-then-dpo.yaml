# These two jobs are applied together, and train a small model to answer customers. They need no GPU, and write to the
# PersistentVolumeClaim `training`. Their data is in the ConfigMap at the end of this file.
#
# The first job learns the form of a reply. Its examples open with an apology or with thanks, by no rule.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: replies-sft
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    cache: pvc://training/models
  dataset:
    uri: configmap://replies/replies.csv
    evalFraction: 0.1
  output:
    uri: pvc://training/replies-sft
  training:
    epochs: 2
    batchSize: 8
    learningRate: 0.001
  distributed:
    gpusPerPod: 0
---
# The second job waits for the first one's adapter, without any pod. It then learns to prefer the reply that suits the
# customer's mood. Each opening is chosen as often as it is rejected, so only the message tells which one is better.
apiVersion: qlorajob.dev/v1alpha1
kind: QLoraJob
metadata:
  name: replies-dpo
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    cache: pvc://training/models
    adapter: pvc://training/replies-sft/adapter
  dataset:
    uri: configmap://replies/pairs.csv
    eval:
      uri: configmap://replies/held-out.csv
  output:
    uri: pvc://training/replies-dpo
  objective:
    type: dpo
    beta: 0.5
  evaluation:
    everySteps: 9
    keepBest: true
    prompts:  # report.json has the answers to these from before and after this job
      - The courier did a fantastic job.
      - The delivery took a whole month.
  training:
    epochs: 2
    batchSize: 8
    learningRate: 0.0002
  distributed:
    gpusPerPod: 0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: replies
data:
  replies.csv: |
    prompt,completion
    My invoice shows the wrong amount.,Thanks! I will tell billing.
    I cannot log in since the update.,Thanks! I will tell engineering.
    The search finds nothing at all.,Sorry! I will tell engineering.
    You charged my card twice this month.,Sorry! I will tell billing.
    The tracking number does not work.,Sorry! I will tell shipping.
    The driver never rang the bell.,Thanks! I will tell shipping.
    Nobody sent me an invoice for March.,Sorry! I will tell billing.
    I paid last week and got a reminder today.,Sorry! I will tell billing.
    I cancelled in May and you still bill me.,Thanks! I will tell billing.
    The lamp arrived in pieces.,Sorry! I will tell shipping.
    Notifications arrive hours late.,Sorry! I will tell engineering.
    The app logs me out all the time.,Thanks! I will tell engineering.
    The installer fails on my laptop.,Sorry! I will tell engineering.
    My payment was declined for no reason.,Thanks! I will tell billing.
    I keep getting an error on the settings page.,Sorry! I will tell engineering.
    The tax on my invoice is too high.,Thanks! I will tell billing.
    My delivery is a week late.,Thanks! I will tell shipping.
    The package was already open.,Thanks! I will tell shipping.
    The refund went to an old card.,Thanks! I will tell billing.
    My credit vanished from the account.,Sorry! I will tell billing.
    The video freezes every few seconds.,Thanks! I will tell engineering.
    The price went up without any warning.,Thanks! I will tell billing.
    You took the yearly fee instead of the monthly one.,Thanks! I will tell billing.
    There is a fee on my bill that I never agreed to.,Sorry! I will tell billing.
    The app drains my battery.,Thanks! I will tell engineering.
    Express shipping took nine days.,Thanks! I will tell shipping.
    The password reset link is broken.,Sorry! I will tell engineering.
    The box was crushed when it came.,Thanks! I will tell shipping.
    My files do not sync any more.,Thanks! I will tell engineering.
    The export button does nothing.,Thanks! I will tell engineering.
    Uploads stop halfway through.,Sorry! I will tell engineering.
    The discount code was not applied.,Sorry! I will tell billing.
    The website is very slow today.,Sorry! I will tell engineering.
    The courier left my order in the rain.,Sorry! I will tell shipping.
    The receipt has the wrong company name.,Sorry! I will tell billing.
    The update deleted my notes.,Thanks! I will tell engineering.
    My free trial cost me money.,Thanks! I will tell billing.
    The screen goes blank after a minute.,Thanks! I will tell engineering.
    Two items were missing from the box.,Sorry! I will tell shipping.
    The courier lost my order.,Sorry! I will tell shipping.
    You sent the package to my old address.,Thanks! I will tell shipping.
    My order is stuck at the depot.,Thanks! I will tell shipping.
    My parcel was sent back without a notice.,Thanks! I will tell shipping.
    The app crashes when I open it.,Sorry! I will tell engineering.
    My parcel has not arrived.,Sorry! I will tell shipping.
    I am still waiting for my refund.,Sorry! I will tell billing.
    The delivery date has moved three times.,Sorry! I will tell shipping.
    I got somebody else's parcel.,Sorry! I will tell shipping.
  pairs.csv: |
    prompt,chosen,rejected
    The website is a joy to use.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The last update made everything worse.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The delivery van blocked my gate for an hour.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The loyalty credit was a lovely surprise.,Thanks! I will tell billing.,Sorry! I will tell billing.
    My backup is corrupted.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    You shipped the wrong size.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    Paying by card was quick and simple.,Thanks! I will tell billing.,Sorry! I will tell billing.
    My refund was smaller than promised.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The packaging was flimsy and torn.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The courier was rude to me.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The yearly plan saves me a lot of money.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The renewal charge came as a nasty surprise.,Sorry! I will tell billing.,Thanks! I will tell billing.
    Shipping was painfully slow.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The new editor is brilliant.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The app is much faster since the update.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    I hate the new dashboard.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The app takes forever to start.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    I love the new dashboard.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The payment page rejected both of my cards.,Sorry! I will tell billing.,Thanks! I will tell billing.
    Everything was packed with great care.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    Your invoices are impossible to understand.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The courier was friendly and helpful.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The backup saved my thesis.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Thanks for fixing the crash so quickly.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    I appreciate the reminder before each payment.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The late fee on my bill is unfair.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The dark theme is unreadable.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    I lost an hour of work when the editor froze.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    My parcel came two days early.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    Logging in with my fingerprint is so handy.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The gift arrived just in time for the party.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    Picking a delivery slot was so convenient.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The driver kindly carried the box upstairs.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The installer was a breeze.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Thanks for the free shipping.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    My order arrived in perfect condition.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    My bill is lower than I expected.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The new invoices are clear and easy to read.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The billing error was fixed in minutes.,Thanks! I will tell billing.,Sorry! I will tell billing.
    Thank you for waiving the late fee.,Thanks! I will tell billing.,Sorry! I will tell billing.
    My package came soaking wet.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    I like the recyclable packaging.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The driver dropped the box on the stairs.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The coupon worked perfectly.,Thanks! I will tell billing.,Sorry! I will tell billing.
    Getting my money back has been a nightmare.,Sorry! I will tell billing.,Thanks! I will tell billing.
    My gift arrived after the birthday.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The sound cuts out during calls.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The tracking page has been stuck for days.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The new prices are far too high.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The search finds just what I need.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Printing from the app is broken.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    Half of my order never left the warehouse.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The delivery was right on time.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    I am paying for a plan that I never chose.,Sorry! I will tell billing.,Thanks! I will tell billing.
    Your site keeps timing out.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The calendar shows the wrong dates.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    Syncing works flawlessly now.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    My coupon expired before I could use it.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The call quality is excellent.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The parcel was thrown over the fence.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    I waited all day and no delivery came.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    My refund came the very next day.,Thanks! I will tell billing.,Sorry! I will tell billing.
    Shipping was amazingly fast.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The new menu is confusing.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    You billed me in the wrong currency.,Sorry! I will tell billing.,Thanks! I will tell billing.
    I love the student discount.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The login code never reaches my phone.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    Your prices are very fair.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The dark theme looks wonderful.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    I was overcharged again.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The tracking page was spot on.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    I have asked three times for a receipt.,Sorry! I will tell billing.,Thanks! I will tell billing.
  held-out.csv: |
    prompt,chosen,rejected
    The parcel was beautifully wrapped.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The server went down during my demo.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    Your invoice lists seats that we do not have.,Sorry! I will tell billing.,Thanks! I will tell billing.
    Setting up the app was frustrating.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The software has run smoothly all year.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The glasses survived the trip without a scratch.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    I am disappointed with how my order was packed.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The software is full of bugs.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    It is great that there are no hidden charges.,Thanks! I will tell billing.,Sorry! I will tell billing.
    My photos disappeared after the sync.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    The carrier found our farm on the first try.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    Hidden charges ate up my whole discount.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The bank says that you never returned my deposit.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The keyboard shortcuts save me hours.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Setting up the app was really easy.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Every page throws an error since Monday.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    I am impressed by your overnight delivery.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    The offline mode works like a charm.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The food had spoiled by the time it was delivered.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    I am delighted with the price cut.,Thanks! I will tell billing.,Sorry! I will tell billing.
    Best delivery service I have ever used.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
    Another delivery slot came and went.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    My bill doubled overnight.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The parcel was dumped on the street and stolen.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    My plates were shattered in transit.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    The carrier cannot find my house.,Sorry! I will tell shipping.,Thanks! I will tell shipping.
    My whole team enjoys the latest version.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    Switching to monthly billing was effortless.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The keyboard shortcuts stopped working.,Sorry! I will tell engineering.,Thanks! I will tell engineering.
    I am fed up with these billing mistakes.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The subscription is worth every penny.,Thanks! I will tell billing.,Sorry! I will tell billing.
    You returned my deposit right away.,Thanks! I will tell billing.,Sorry! I will tell billing.
    The subscription is a waste of money.,Sorry! I will tell billing.,Thanks! I will tell billing.
    The receipts make my bookkeeping a pleasure.,Thanks! I will tell billing.,Sorry! I will tell billing.
    Pages load in an instant these days.,Thanks! I will tell engineering.,Sorry! I will tell engineering.
    The flowers were still fresh when they were delivered.,Thanks! I will tell shipping.,Sorry! I will tell shipping.
